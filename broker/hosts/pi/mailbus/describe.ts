// What the broker needs to know of this Pi to launch delegates from it.

import { type ExtensionAPI, type ExtensionContext, getAgentDir, parseArgs } from "@earendil-works/pi-coding-agent";
import { loadout } from "./tools.ts";

// Outlives a reload, which a module's own variables do not.
export const inherited = globalThis as { mailbusKey?: { provider: string; key: string } };

const nameOf = (model: { provider: string; id: string }) => `${model.provider}/${model.id}`;

/** The list of every model is long, and only makes a refusal clearer. */
export function catalog(pi: ExtensionAPI, ctx: ExtensionContext, withEveryModel: boolean) {
  return {
    tools: pi.getAllTools().map((tool) => tool.name),
    model: ctx.model ? nameOf(ctx.model) : null,
    models: withEveryModel ? ctx.modelRegistry.getAll().map(nameOf) : [],
    usable_models: ctx.modelRegistry.getAvailable().map(nameOf),
  };
}

/** How this Pi was started. */
function start(ctx: ExtensionContext) {
  // A compiled Pi is its own launcher, and its script is no real file.
  const [, script = "", ...args] = process.argv;
  const isCompiled = script.startsWith("/$bunfs") || script === process.execPath;
  const { extensions = [], apiKey: key } = parseArgs(args);
  const hasTheKey = (provider: string) => ctx.modelRegistry.getProviderAuthStatus(provider).source === "runtime";
  const provider = key && ctx.modelRegistry.getAvailable().map((model) => model.provider).find(hasTheKey);
  return {
    program: isCompiled ? [process.execPath] : [process.execPath, script],
    started_in: process.cwd(),
    extensions,
    api_key: provider ? { provider, key } : inherited.mailbusKey,
  };
}

export function describe(pi: ExtensionAPI, ctx: ExtensionContext, withEveryModel: boolean) {
  return {
    cwd: ctx.cwd,
    env: { ...process.env, PI_CODING_AGENT_DIR: getAgentDir() },
    trusted: ctx.isProjectTrusted(),
    model: ctx.model && nameOf(ctx.model),
    thinking: pi.getThinkingLevel(),
    facts: { ...start(ctx), ...catalog(pi, ctx, withEveryModel), loadout: loadout(pi) },
  };
}
