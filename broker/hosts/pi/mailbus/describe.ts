// What the broker needs to know of this Pi to launch delegates from it.

import { type ExtensionAPI, type ExtensionContext, getAgentDir, parseArgs } from "@earendil-works/pi-coding-agent";

// Outlives a reload, which a module's own variables do not.
export const inherited = globalThis as { mailbusKey?: { provider: string; key: string } };

const nameOf = (model: { provider: string; id: string }) => `${model.provider}/${model.id}`;
const toolsOf = (pi: ExtensionAPI) => pi.getAllTools().map((tool) => tool.name);

export function catalog(pi: ExtensionAPI, ctx: ExtensionContext) {
  return {
    tools: toolsOf(pi),
    models: ctx.modelRegistry.getAll().map(nameOf),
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

export function describe(pi: ExtensionAPI, ctx: ExtensionContext, withModels: boolean) {
  return {
    cwd: ctx.cwd,
    env: { ...process.env, PI_CODING_AGENT_DIR: getAgentDir() },
    trusted: ctx.isProjectTrusted(),
    model: ctx.model && nameOf(ctx.model),
    thinking: pi.getThinkingLevel(),
    facts: { ...start(ctx), ...(withModels ? catalog(pi, ctx) : { tools: toolsOf(pi) }) },
  };
}
