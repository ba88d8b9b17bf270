// The tools that this Pi's model can use, from which the broker works out the session's power.

import { type ExtensionAPI, parseArgs } from "@earendil-works/pi-coding-agent";

const GATEWAYS = ["codemode", "tool_search"];
const BEHIND_GATEWAYS = ["codemode", "deferred"];

const { tools: chosen = [], excludeTools: excluded = [], noTools } = parseArgs(process.argv.slice(2));

export function loadout(pi: ExtensionAPI) {
  const active = pi.getActiveTools();
  const hasGateway = active.some((name) => GATEWAYS.includes(name));
  const behind = hasGateway ? pi.getAllTools().filter((tool) => BEHIND_GATEWAYS.includes(tool.exposure)) : [];
  return {
    usable: [...active, ...behind.map((tool) => tool.name)],
    excluded,
    is_closed: Boolean(noTools) || chosen.some((name) => !/^[+-]/.test(name)),
    chosen: [...(pi.getSettings().defaultTools ?? []), ...chosen],
  };
}

/** A delegate's exclusions may be in another host's spelling, and early Pis take no patterns. */
export function keepExclusions(pi: ExtensionAPI): void {
  if (!process.env.PI_DELEGATE_PARENT || !excluded.length) return;
  const plain = (name: string) => name.toLowerCase().replace(/[^a-z0-9*]/g, "");
  const isExcluded = new RegExp(`^(${excluded.map(plain).join("|").replaceAll("*", ".*")})$`);
  pi.on("tool_call", ({ toolName }) =>
    isExcluded.test(plain(toolName)) ? { block: true, reason: `This agent may not use ${toolName}.` } : undefined,
  );
}
