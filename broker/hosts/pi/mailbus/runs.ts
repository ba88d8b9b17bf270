// Pi's runs: their events go to the broker, and the broker's items go into them.

import { setTimeout as sleep } from "node:timers/promises";
import type { ExtensionAPI, ExtensionContext } from "@earendil-works/pi-coding-agent";
import type { Broker } from "./broker.ts";
import { type Item, textOf, Transcript } from "./transcript.ts";

const READ_ONLY = new Set(["read", "grep", "find", "ls"]);
const EDITING = new Set(["edit", "write"]);
const WAKE_MS = 20_000;

export class Runs {
  running = false;
  typed = false;
  guarding = false;
  quitting = false;
  readonly transcript: Transcript;
  /** Pi draws no run that starts before it has finished opening the session. */
  readonly onScreen = Promise.withResolvers<void>();
  private lingering = false;
  // Model requests wait for no report. Tool calls wait for the latest, and so for them all.
  private reported?: Promise<unknown>;
  private waking?: Promise<string>;
  private ourRun?: PromiseWithResolvers<void>;
  private began = Promise.withResolvers<boolean>();
  private typedAt = 0;
  private said: any[] = [];
  private aborted = false;
  private broker: Broker;

  constructor(pi: ExtensionAPI, broker: Broker) {
    this.broker = broker;
    this.transcript = new Transcript(pi);

    pi.on("input", async (event: any) => {
      if (event.source === "extension") return;
      // Pi would throw away a prompt whose sender did not know that mail had just started a run.
      if (!event.streamingBehavior) await this.ourRun?.promise;
      this.typed = true;
      this.typedAt = Date.now();
      void broker.report("typed");
    });
    pi.on("agent_start", async (_event, ctx) => {
      this.running = true;
      this.aborted = false;
      this.began.resolve(true);
      if (this.guarding) await this.admit({}, ctx).catch(() => ctx.abort());
      this.reported = broker.report("started");
    });
    pi.on("context", (_event, ctx) => void this.confirm(ctx));
    pi.on("tool_call", async ({ toolName: tool }, ctx) => {
      await this.confirm(ctx);
      return this.admit({ tool, read_only: READ_ONLY.has(tool) }, ctx).then(
        () => undefined,
        (error) => ({ block: true, reason: `Not run, while waiting for the post-edit command: ${error.message}` }),
      );
    });
    pi.on("tool_result", (event: any) => {
      if (this.guarding && EDITING.has(event.toolName) && !event.isError) {
        broker.connection?.tell("edited", { path: event.input.path });
      }
    });
    pi.on("turn_end", (event) => {
      // After a final answer there is no gap: what is held gets a run of its own.
      if (event.toolResults.length || event.context.pendingMessages.length) return this.fillGap(event);
    });
    pi.on("agent_before_settle", async (event, ctx) => {
      if (!exitsWhenIdle(ctx) || event.outcome !== "completed") return;
      await this.confirm(ctx);
      await broker.persist("linger");
      return this.fillGap(event);
    });
    pi.on("agent_end", (event, ctx) => {
      this.said.push(...event.messages.filter((message) => message.role === "assistant"));
      this.aborted = Boolean(ctx.signal?.aborted);
    });
    pi.on("agent_settled", async (event, ctx) => {
      this.transcript.takeForGap();
      this.typedAt = 0;
      await this.confirm(ctx);
      await broker.report("settled", this.outcome(event.aborted));
      this.running = this.typed = false;
      this.ourRun?.resolve();
      this.ourRun = undefined;
    });
    pi.on("ui_prompt_start", () => broker.report("needs_person", { needed: true }));
    pi.on("ui_prompt_end", () => broker.report("needs_person", { needed: false }));
  }

  async show(how: string, items: Item[], ctx: ExtensionContext): Promise<string> {
    await this.onScreen.promise;
    const isBusy = !ctx.isIdle();
    const promptIsComing = Date.now() - this.typedAt < 1000;
    const mayWake = !promptIsComing && (this.lingering || !exitsWhenIdle(ctx));
    if (this.quitting || isBusy !== (how === "steer") || (how === "wake" && !mayWake)) return "not-now";
    const fresh = this.transcript.fresh(items, ctx);
    if (how === "wake" && fresh.length) return (this.waking = this.wake(fresh, ctx));
    if (how === "steer") this.transcript.holdForGap(fresh);
    else this.transcript.append(fresh);
    void this.confirm(ctx);
    return "taken";
  }

  /** In print mode, see a command's delegations through before Pi exits. */
  async linger(ctx: any): Promise<void> {
    if (!exitsWhenIdle(ctx)) return;
    this.lingering = true;
    await this.broker.persist("linger");
    await this.waking?.catch(() => {});
    await ctx.waitForIdle();
    this.lingering = false;
  }

  async admit(args: object, ctx: ExtensionContext): Promise<void> {
    if (this.guarding) await this.broker.persist("admit", args, ctx.signal);
  }

  private async wake(items: Item[], ctx: ExtensionContext): Promise<string> {
    const began = (this.began = Promise.withResolvers());
    const ourRun = (this.ourRun = Promise.withResolvers());
    try {
      // Pi tells no extension when it refuses a prompt.
      const { model, modelRegistry: models } = ctx;
      if (!model || !(models.hasConfiguredAuth(model) || (await models.getProviderAuth(model.provider)))) {
        throw new Error("Pi has no model with credentials. Use /login in Pi.");
      }
      this.transcript.wake(items);
      while (!(await Promise.race([began.promise, sleep(WAKE_MS, false, { ref: false })]))) {
        if (ctx.isIdle()) throw new Error("Pi did not take the prompt.");
      }
      return "started";
    } catch (error) {
      ourRun.resolve();
      throw error;
    }
  }

  private async confirm(ctx: ExtensionContext): Promise<void> {
    const keys = this.transcript.confirm(ctx);
    if (keys.length) this.reported = this.broker.report("stored", { keys });
    await this.reported;
  }

  private fillGap(event: any) {
    const entries = event.outcome === "completed" ? this.transcript.takeForGap() : [];
    return entries.length ? { entries: [...event.entries, ...entries], continue: true } : undefined;
  }

  private outcome(aborted = this.aborted) {
    const said = this.said.splice(0);
    const last = said.at(-1);
    const text = said.map(textOf).findLast(Boolean) ?? "";
    if (aborted || last?.stopReason === "aborted") return { status: "stopped", text };
    if (last?.stopReason === "length") return { status: "failed", text, error: "The model ran out of output tokens." };
    if (last?.stopReason === "error") return { status: "failed", text, error: last.errorMessage ?? "" };
    return { status: "done", text: textOf(last) };
  }
}

export function exitsWhenIdle(ctx: ExtensionContext): boolean {
  return !ctx.hasUI;
}
