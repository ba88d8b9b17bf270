// Claude Code's turns: their facts go to the broker, and its items go into them.

import type { TurnCompleteInput } from "claude-code";
import type { Broker } from "../../client/broker.ts";
import type { Cause, How, Shown, Step, Turn } from "../../client/protocol.ts";
import { Background } from "./background.ts";
import type { Claude } from "./claude.ts";
import { type Item, Transcript } from "./transcript.ts";

export class Turns {
  quitting = false;
  lingering = false;
  /** After the user's stop, Claude Code takes no prompt from a mod until they send one. */
  stopStands = false;
  turnId?: string;
  keysInResults = new Map<string, string[]>();
  openCalls = new Set<string>();
  steps: Step[] = [];
  error = "";
  cause: Cause = {};
  /** The broker has stopped the run for its cost. That holds until a person or the broker begins another. */
  isOverBudget = false;
  /** Model requests since the last prompt, and whether one was withheld for being over the limit. */
  requests = 0;
  overLimit?: string;
  readonly background: Background;
  readonly transcript: Transcript;
  /** A turn counts until its end has been reported, which may be well after `turnId` has gone. */
  private inTurn = false;
  private ending?: Promise<unknown>;
  private settling?: Promise<unknown>;

  constructor(
    private claude: Claude,
    private broker: Broker,
    private exitsWhenIdle: boolean,
  ) {
    this.transcript = new Transcript(claude, broker);
    this.background = new Background((work) => void broker.background(work));
  }

  async show(how: How, items: Item[]): Promise<Shown> {
    if (how !== "steer") await this.settling;
    const isTooSoon = how === "wake" && this.exitsWhenIdle && !this.lingering;
    if (this.quitting || isTooSoon || this.inTurn !== (how === "steer")) return "not-now";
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
      this.requests = 0;
      this.isOverBudget = false;
      const refusal = await transcript.submit(fresh);
      if (!refusal) return "started";
      if (!this.stopStands && fresh.some((item) => item.as_prompt)) return { cannot_start: refusal };
      if (!this.stopStands) this.claude.notify(refusal);
    }
    await transcript.append(fresh);
    transcript.confirm(fresh);
    return "taken";
  }

  personTyped(): void {
    this.stopStands = false;
    this.requests = 0;
    this.isOverBudget = false;
    void this.broker.personTyped();
  }

  async turnStarted(turnId: string): Promise<void> {
    // Claude Code starts a queued turn without waiting for our hook on the last one's end.
    await this.ending;
    this.turnId = turnId;
    this.inTurn = true;
    const began = this.broker.turnBegan();
    this.background.noticesWereRead();
    await began;
  }

  resultStored(toolUseId: string): void {
    const keys = this.keysInResults.get(toolUseId);
    if (keys) this.transcript.record(keys);
  }

  turnCompleted(turn: TurnCompleteInput, first?: Promise<void>): Promise<void> {
    const facts = this.factsOf(turn);
    this.turnId = undefined;
    this.error = "";
    this.cause = {};
    this.overLimit = undefined;
    const ended = Promise.resolve(first).then(() => this.end(facts));
    this.ending = ended.catch(() => {});
    return ended;
  }

  private factsOf(turn: TurnCompleteInput): Turn {
    const steps = this.steps.splice(0);
    if (this.overLimit) return { status: "failed", steps, error: this.overLimit, cause: { code: "max_turns" } };
    if (turn.reason === "answer") return { status: "done", steps };
    if (turn.reason === "aborted") return { status: "stopped", steps };
    const refusal = turn.reason === "refusal" && turn.refusal.explanation;
    return { status: "failed", steps, error: refusal || this.error || turn.reason, cause: this.cause };
  }

  private async end(turn: Turn): Promise<void> {
    this.keysInResults.clear();
    await this.transcript.turnEnded(turn.status === "stopped");
    await this.transcript.confirmed();
    this.background.turnEnded(await this.claude.workingSubagents(), turn.status === "done");
    this.inTurn = false;
    await (this.settling = this.broker.turnEnded(turn));
  }
}
