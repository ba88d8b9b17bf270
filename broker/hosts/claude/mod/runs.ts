// Claude Code's turns as the broker's runs. One run spans the turns around its background work.

import { Background } from "./background.ts";
import type { Broker } from "./broker.ts";
import type { Claude } from "./claude.ts";
import { type Item, Transcript } from "./transcript.ts";

const NOTICE_MS = 3_000;

export class Runs {
  running = false;
  typed = false;
  quitting = false;
  lingering = false;
  /** After the user's stop, Claude Code takes no prompt from a mod until they send one. */
  stopStands = false;
  turnId?: string;
  background = new Background();
  keysInResults = new Map<string, string[]>();
  said = "";
  error = "";
  readonly transcript: Transcript;
  private ending?: Promise<unknown>;
  private settling?: Promise<unknown>;
  private postponed?: { cancel(): void };

  constructor(
    private claude: Claude,
    private broker: Broker,
    private exitsWhenIdle: boolean,
  ) {
    this.transcript = new Transcript(claude, broker);
  }

  async show(how: string, items: Item[]): Promise<string> {
    if (how !== "steer") await this.settling;
    const isTooSoon = how === "wake" && this.exitsWhenIdle && !this.lingering;
    if (this.quitting || isTooSoon || (this.running && !this.settling) !== (how === "steer")) return "not-now";
    const { transcript } = this;
    transcript.confirm(items);
    const fresh = items.filter((item) => !transcript.has(item));
    if (how === "steer") {
      // The broker hands again what is unconfirmed when the run ends, so a drop loses nothing.
      const isQuiet = (item: Item) => item.quiet && !this.exitsWhenIdle;
      void transcript.submit(fresh.filter((item) => !isQuiet(item)));
      await transcript.append(fresh.filter(isQuiet));
      return "taken";
    }
    if (how === "wake" && fresh.length) {
      const refusal = await transcript.submit(fresh);
      if (!refusal) return "started";
      if (!this.stopStands && fresh.some((item) => item.as_prompt)) throw new Error(refusal);
      if (!this.stopStands) this.claude.notify(refusal);
    }
    await transcript.append(fresh);
    transcript.confirm(fresh);
    return "taken";
  }

  personTyped(): void {
    this.typed = true;
    this.stopStands = false;
    void this.broker.report("typed");
  }

  async turnStarted(turnId: string): Promise<void> {
    // Claude Code starts a queued turn without waiting for our hook on the last one's end.
    await this.ending;
    this.postponed?.cancel();
    await this.settling;
    this.background.hasUnreadNotice = false;
    if (!this.running) this.said = "";
    this.turnId = turnId;
    this.running = true;
    this.error = "";
    await this.broker.report("started");
  }

  resultStored(toolUseId: string): void {
    const keys = this.keysInResults.get(toolUseId);
    if (keys) this.transcript.record(keys);
  }

  turnCompleted(turn: object, first?: Promise<void>): Promise<void> {
    this.turnId = undefined;
    const ended = Promise.resolve(first).then(() => this.end(turn));
    this.ending = ended.catch(() => {});
    return ended;
  }

  private async end({ reason, answer, refusal }: any): Promise<void> {
    this.keysInResults.clear();
    await this.transcript.turnEnded(reason === "aborted");
    await this.transcript.confirmed();
    if (reason === "aborted") return this.settle({ status: "stopped", text: this.said });
    if (reason !== "answer") {
      return this.settle({ status: "failed", text: this.said, error: refusal?.explanation || this.error || reason });
    }
    if (await this.awaitsBackground()) return;
    const done = () => this.settle({ status: "done", text: answer });
    if (!this.background.hasUnreadNotice) return done();
    // The notice starts another turn at once, unless Claude Code withdraws it.
    this.postponed = this.claude.after(NOTICE_MS, done);
  }

  async settle(outcome: object): Promise<void> {
    this.postponed?.cancel();
    this.background = new Background();
    // Until the broker has heard this, one that takes its place must be told of the run.
    await (this.settling = this.broker.report("settled", outcome).then(() => {
      this.running = this.typed = false;
      this.settling = undefined;
    }));
  }

  private async awaitsBackground(): Promise<boolean> {
    if (this.background.willEnd || (await this.claude.hasWorkingSubagent())) return true;
    // A person's server must not keep a session busy, so that counts only while an answer is owed.
    return !this.background.isEmpty && (await this.broker.report("owes_answers"));
  }
}
