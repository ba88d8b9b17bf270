// What the model's provider has charged, and why it has refused.

import type { ExtensionAPI, ExtensionContext } from "@earendil-works/pi-coding-agent";
import type { Broker } from "../../client/broker.ts";
import type { Cause } from "../../client/protocol.ts";

interface PiUsage {
  input: number;
  output: number;
  cacheRead: number;
  cacheWrite: number;
  cost?: { total: number };
}

/** As much of a session's entry as says what it cost. */
interface Entry {
  usage?: PiUsage;
  message?: { role: string; usage?: PiUsage; details?: { completions?: unknown } };
}

/** The end of a background helper of the extension pi-subagents. */
interface Completion {
  awaitedByWorkflow?: boolean;
  results?: { usage?: Omit<PiUsage, "cost"> & { cost: number } }[];
}

/** Report a delegate's usage. `stop` is called when the broker says that its budget is spent. */
export function reportUsage(pi: ExtensionAPI, broker: Broker, stop: (ctx: ExtensionContext) => void): void {
  if (!process.env.PI_DELEGATE_PARENT) return;
  let ctx: ExtensionContext;
  let counted = 0;

  async function report(used: PiUsage | undefined, goes_on: boolean): Promise<void> {
    // Pi has zeros where the provider has said nothing.
    if (!used || !(used.input || used.output || used.cacheRead || used.cacheWrite || used.cost?.total)) return;
    const usage = { input: used.input, output: used.output, cache_read: used.cacheRead, cache_write: used.cacheWrite, cost: used.cost?.total };
    if (await broker.report("used", { usage, goes_on })) stop(ctx);
  }

  /** A compaction, a tool or a subagent leaves its usage in the session, with no event of its own. */
  async function reportEntries(goesOn: boolean): Promise<void> {
    const fresh = (ctx.sessionManager.getEntries() as Entry[]).slice(counted);
    counted += fresh.length;
    for (const { usage, message } of fresh) {
      // A helper counts when it ends, so it must not count again in a tool that waited for it.
      if (message?.role !== "assistant" && !message?.details?.completions) await report(usage ?? message?.usage, goesOn);
    }
  }

  pi.events.on("subagent:async-complete", (event) => {
    const { results = [], awaitedByWorkflow } = event as Completion;
    if (awaitedByWorkflow) return; // The workflow's own end has its usage.
    for (const { usage } of results) void report(usage && { ...usage, cost: { total: usage.cost } }, false);
  });
  pi.on("session_start", (_event, context) => {
    ctx = context;
    counted = ctx.sessionManager.getEntries().length;
  });
  pi.on("message_end", async ({ message }) => {
    if (message.role === "assistant") await report(message.usage, message.stopReason === "toolUse");
  });
  pi.on("context", () => reportEntries(true));
  pi.on("agent_settled", () => reportEntries(false));
}

export function causeOf(status: number, headers: Record<string, string>): Cause | undefined {
  if (status < 400) return;
  // The standard header has seconds or a date. OpenAI and Azure also give milliseconds.
  const after = headers["retry-after"] ?? "none";
  const retry_after = [Number(headers["retry-after-ms"]) / 1000, Number(after), (Date.parse(after) - Date.now()) / 1000].find(Number.isFinite);
  return { status, retry_after };
}
