// Calls in both directions with a broker, through the pipe process.

import type { Child } from "./claude.ts";

export type Handlers = Record<string, (args: any) => unknown>;
export class Lost extends Error {}

export class Connection {
  /** The pipe process's first line, which comes once it has reached the broker. */
  readonly hello: Promise<any>;
  readonly closed: Promise<void>;
  private count = 0;
  private answers = new Map<number, PromiseWithResolvers<any>>();
  private lost?: Lost;

  constructor(
    private pipe: Child,
    private handlers: Handlers,
  ) {
    this.hello = this.answerTo(0);
    this.closed = this.listen();
  }

  call(call: string, args: object = {}, signal?: AbortSignal): Promise<any> {
    if (this.lost || signal?.aborted) return Promise.reject(this.lost ?? new Error("cancelled"));
    const id = ++this.count;
    const cancel = () => {
      this.write({ cancel: id });
      this.answers.get(id)?.reject(new Error("cancelled"));
    };
    signal?.addEventListener("abort", cancel);
    this.write({ id, call, args });
    return this.answerTo(id).finally(() => signal?.removeEventListener("abort", cancel));
  }

  close(): void {
    this.pipe.end().catch(() => {});
  }

  private answerTo(id: number): Promise<any> {
    const answer = Promise.withResolvers<any>();
    this.answers.set(id, answer);
    return answer.promise.finally(() => this.answers.delete(id));
  }

  private write(message: object): void {
    // Claude Code takes a limited amount in one send.
    for (const piece of `${JSON.stringify(message)}\n`.match(/[^]{1,500000}/gu)!) this.pipe.send(piece).catch(() => {});
  }

  private async listen(): Promise<void> {
    let partial = "";
    let complaint = "";
    while (true) {
      const { stream, text } = await this.pipe.read().catch(() => ({}) as any);
      if (text === undefined) break;
      if (stream === "stderr") {
        complaint += text;
        continue;
      }
      const lines = text.split("\n");
      lines[0] = partial + lines[0];
      partial = lines.pop();
      for (const line of lines) void this.receive(JSON.parse(line));
    }
    this.lost = new Lost(complaint.trim().split("\n").at(-1) || "its broker has gone");
    for (const answer of this.answers.values()) answer.reject(this.lost);
  }

  private async receive({ id, call, args, result, error }: any): Promise<void> {
    if (!call) return error ? this.answers.get(id)?.reject(new Error(error)) : this.answers.get(id)?.resolve(result);
    try {
      const result = await this.handlers[call]!(args);
      if (id) this.write({ id, result });
    } catch (error: any) {
      if (id) this.write({ id, error: error.message });
    }
  }
}
