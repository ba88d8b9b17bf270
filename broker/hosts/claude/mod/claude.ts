// What the other files may ask of Claude Code. Only index.ts can hold `$`, so it fills this in.

export interface Claude {
  open(argv: string[]): Promise<Child>;
  after(milliseconds: number, action: () => void): { cancel(): void };
  submit(text: string, asUser: boolean): Promise<{ drop?: string }>;
  /** Add a row that names these keys. With text, the model reads it in its next request. */
  append(keys: string[], text?: string): Promise<unknown>;
  appended(): Promise<string[]>;
  prompts(): Promise<string[]>;
  hasWorkingSubagent(): Promise<boolean>;
  file(): Promise<string>;
  notify(text: string): void;
}

export interface Child {
  read(): Promise<{ stream?: string; text?: string; exit?: object }>;
  send(text: string): Promise<void>;
  end(): Promise<void>;
}

export const LATE = Symbol();

export function within<T>(claude: Claude, milliseconds: number, work: Promise<T>): Promise<T | typeof LATE> {
  const late = Promise.withResolvers<typeof LATE>();
  const timer = claude.after(milliseconds, () => late.resolve(LATE));
  return Promise.race([work, late.promise]).finally(() => timer.cancel());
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
