// What the broker needs to know of this Pi to launch delegates from it.

import { existsSync } from "node:fs";
import { type ExtensionAPI, type ExtensionContext, getAgentDir } from "@earendil-works/pi-coding-agent";

const nameOf = (model: { provider: string; id: string }) => `${model.provider}/${model.id}`;
const toolsOf = (pi: ExtensionAPI) => pi.getAllTools().map((tool) => tool.name);

export function catalog(pi: ExtensionAPI, ctx: ExtensionContext) {
  return {
    tools: toolsOf(pi),
    models: ctx.modelRegistry.getAll().map(nameOf),
    usable_models: ctx.modelRegistry.getAvailable().map(nameOf),
  };
}

export function describe(pi: ExtensionAPI, ctx: ExtensionContext, withModels: boolean) {
  // A compiled Pi is its own launcher, and its script is no real file.
  const script = process.argv[1] ?? "";
  const program = existsSync(script) && !script.startsWith("/$bunfs") ? [process.execPath, script] : [process.execPath];
  return {
    cwd: ctx.cwd,
    env: { ...process.env, PI_CODING_AGENT_DIR: getAgentDir() },
    trusted: ctx.isProjectTrusted(),
    model: ctx.model && nameOf(ctx.model),
    thinking: pi.getThinkingLevel(),
    facts: { program, ...(withModels ? catalog(pi, ctx) : { tools: toolsOf(pi) }) },
  };
}
