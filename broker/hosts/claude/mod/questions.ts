// What a delegate waits for a person to answer. Claude Code's state says only that it waits.

import type { Broker, Clock } from "../../client/broker.ts";

/** Claude Code counts as waiting a moment before it runs the user's hooks, and a moment after. */
const SETTLE_MS = 250;

export class Questions {
  private calls = new Map<string, string>();
  private waitingFor?: string;
  private hooksAtWork = 0;
  private timer?: { cancel(): void };

  constructor(
    private clock: Clock,
    private broker: () => Broker | undefined,
  ) {}

  /** No rule settles this call. A hook or auto mode still may. */
  mayAsk(id: string, tool: string, input: unknown): void {
    const { questions, command } = (input ?? {}) as { questions?: { question: string }[]; command?: string };
    const asked = tool === "AskUserQuestion" && questions?.map(({ question }) => question).join("\n");
    this.calls.set(id, asked || `May it use ${tool}? ${tool === "Bash" ? command : JSON.stringify(input)}`);
  }

  callEnded(id: string): void {
    this.calls.delete(id);
  }

  stateChanged(waitingFor: string | undefined): void {
    this.waitingFor = waitingFor;
    this.review();
  }

  /** A PermissionRequest hook of the user's may answer, and then no person is needed. */
  async whileHooksDecide<T>(decision: Promise<T>): Promise<T> {
    this.hooksAtWork++;
    this.review();
    return decision.finally(() => {
      this.hooksAtWork--;
      this.review();
    });
  }

  private review(): void {
    this.timer?.cancel();
    if (!this.waitingFor) return void this.broker()?.needsPerson(false);
    if (this.hooksAtWork) return;
    const question = [...this.calls.values()].join("\n") || this.waitingFor;
    this.timer = this.clock.after(SETTLE_MS, () => void this.broker()?.needsPerson(true, question));
  }
}
