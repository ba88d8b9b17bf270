// What the other files may ask of Claude Code. Only index.ts can hold `$`, so it fills this in.

import type { Transport } from "../../client/broker.ts";

export interface Claude {
  open(argv: string[]): Promise<Child>;
  after(milliseconds: number, action: () => void): { cancel(): void };
  submit(text: string, asUser: boolean): Promise<{ drop?: string }>;
  /** Add a row that names these keys. With text, the model reads it in its next request. */
  append(keys: string[], text?: string): Promise<unknown>;
  appended(): Promise<string[]>;
  prompts(): Promise<string[]>;
  workingSubagents(): Promise<string[]>;
  file(): Promise<string>;
  notify(text: string): void;
}

export interface Child {
  read(): Promise<{ stream?: string; text?: string; exit?: object }>;
  send(text: string): Promise<void>;
  end(): Promise<void>;
}

/** A mod has no sockets, so it reaches its broker through a child: see pipe.py. */
export function pipeTransport(claude: Claude, commandFor: (address: string) => string[]): Transport {
  return {
    startMs: 20_000,
    after: claude.after,
    async open(address) {
      const pipe = await claude.open(commandFor(address));
      return {
        async listen(onText) {
          let complaint = "";
          while (true) {
            const piece = await pipe.read().catch(() => undefined);
            if (piece?.text === undefined) return complaint.trim().split("\n").at(-1);
            if (piece.stream === "stderr") complaint += piece.text;
            else onText(piece.text);
          }
        },
        send(text) {
          // Claude Code takes a limited amount in one send.
          for (const piece of text.match(/[^]{1,500000}/gu)!) pipe.send(piece).catch(() => {});
        },
        close: () => void pipe.end().catch(() => {}),
      };
    },
  };
}

/**
 * Returns a function that does work as if from where this was called. Claude Code follows a call
 * back through its promises, and refuses a prompt that stems from a hook that it still waits on.
 */
export function fromHere(): <T>(work: () => Promise<T>) => Promise<T> {
  const jobs: (() => void)[] = [];
  let wake = () => {};
  void (async () => {
    while (true) {
      await new Promise<void>((resolve) => (wake = resolve));
      for (const job of jobs.splice(0)) job();
    }
  })();
  return (work) =>
    new Promise((resolve) => {
      jobs.push(() => resolve(work()));
      wake();
    });
}
