// What the model's provider has charged, and why it has refused.

import type { ExtensionAPI, ExtensionContext, MessageEndEvent } from "@earendil-works/pi-coding-agent";
import type { Broker } from "../../client/broker.ts";
import type { Cause } from "../../client/protocol.ts";

type PiUsage = Extract<MessageEndEvent["message"], { role: "assistant" }>["usage"];

/** As much of a session's entry as says what it cost. */
interface Entry {
  usage?: PiUsage;
  message?: { role: string; usage?: PiUsage };
}

/** Report a delegate's usage. `stop` is called when the broker says that its budget is spent. */
export function reportUsage(pi: ExtensionAPI, broker: Broker, stop: (ctx: ExtensionContext) => void): void {
  if (!process.env.PI_DELEGATE_PARENT) return;
  let counted = 0;

  async function report(used: PiUsage | undefined, goes_on: boolean, ctx: ExtensionContext): Promise<void> {
    // Pi has zeros where the provider has said nothing.
    if (!used || !(used.input || used.output || used.cacheRead || used.cacheWrite || used.cost?.total)) return;
    const usage = { input: used.input, output: used.output, cache_read: used.cacheRead, cache_write: used.cacheWrite, cost: used.cost?.total };
    if (await broker.report("used", { usage, goes_on })) stop(ctx);
  }

  /** A compaction, a tool or a subagent leaves its usage in the session, with no event of its own. */
  async function reportEntries(goesOn: boolean, ctx: ExtensionContext): Promise<void> {
    const fresh = (ctx.sessionManager.getEntries() as Entry[]).slice(counted);
    counted += fresh.length;
    for (const { usage, message } of fresh) {
      if (message?.role !== "assistant") await report(usage ?? message?.usage, goesOn, ctx);
    }
  }

  pi.on("session_start", (_event, ctx) => void (counted = ctx.sessionManager.getEntries().length));
  pi.on("message_end", async ({ message }, ctx) => {
    if (message.role === "assistant") await report(message.usage, message.stopReason === "toolUse", ctx);
  });
  pi.on("context", (_event, ctx) => reportEntries(true, ctx));
  pi.on("agent_settled", (_event, ctx) => reportEntries(false, ctx));
}

export function causeOf(status: number, headers: Record<string, string>): Cause | undefined {
  if (status < 400) return;
  // The standard header has seconds or a date. OpenAI and Azure also give milliseconds.
  const after = headers["retry-after"] ?? "none";
  const retry_after = [Number(headers["retry-after-ms"]) / 1000, Number(after), (Date.parse(after) - Date.now()) / 1000].find(Number.isFinite);
  return { status, retry_after };
}
