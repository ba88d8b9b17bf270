// Putting the broker's items into the conversation, once each, and saying when they are on disk.

import type { Broker } from "../../client/broker.ts";
import type { Claude } from "./claude.ts";

export interface Item {
  key: string;
  text: string;
  /** For a long item, what to draw in its place. Claude Code draws a prompt whole, and a note in brief. */
  brief: string | null;
  compact: string;
  as_prompt: boolean;
  quiet: boolean;
}

const keysOf = (items: Item[]) => items.map((item) => item.key);

export class Transcript {
  private present = new Set<string>();
  /** Submitted, and still in Claude Code's queue. Resolves to why it was dropped, if it was. */
  private queued = new Map<string, Promise<string | undefined>>();
  private confirming = new Set<Promise<unknown>>();
  private noted = new Set<string>();
  private inThisTurn: Item[] = [];

  constructor(
    private claude: Claude,
    private broker: Broker,
  ) {}

  async load(): Promise<void> {
    for (const key of await this.claude.appended()) this.present.add(key);
  }

  has(item: Item): boolean {
    return this.present.has(item.key);
  }

  /** Start a turn with these, or join the one that runs. Resolves to why not, if they are refused. */
  async submit(items: Item[]): Promise<string | undefined> {
    const fresh = this.fresh(items);
    if (fresh.length) {
      const entered = this.enter(fresh);
      for (const { key } of fresh) this.queued.set(key, entered);
    }
    return (await Promise.all(items.map(({ key }) => this.queued.get(key)))).find(Boolean);
  }

  /** Leave these for the model's next request. */
  async append(items: Item[]): Promise<void> {
    for (const item of this.fresh(items)) {
      this.present.add(item.key);
      this.claude.notify(item.compact);
      await this.note(item);
    }
  }

  /** Note items that went in as a prompt or as a tool's result, which have no room for a key. */
  record(keys: string[]): void {
    for (const key of keys) this.present.add(key);
    this.track(this.claude.append(keys).then(() => this.acknowledge(keys)));
  }

  confirm(items: Item[]): void {
    const keys = keysOf(items.filter((item) => this.has(item)));
    if (keys.length) this.track(this.acknowledge(keys));
  }

  async confirmed(): Promise<void> {
    await Promise.allSettled(this.confirming);
  }

  /** An early Escape takes the turn's prompt out of the conversation again, so put it back. */
  async turnEnded(wasAborted: boolean): Promise<void> {
    const submitted = this.inThisTurn.splice(0);
    if (!wasAborted || !submitted.length) return;
    const prompts = await this.claude.prompts();
    for (const { key, text } of submitted) {
      if (!prompts.some((prompt) => prompt.includes(text.trim()))) await this.claude.append([key], text);
    }
  }

  private fresh(items: Item[]): Item[] {
    return items.filter((item) => !this.has(item) && !this.queued.has(item.key));
  }

  private async enter(items: Item[]): Promise<string | undefined> {
    const isTask = items.some((item) => item.as_prompt);
    const text = items.map((item) => item.brief ?? item.text).join("\n\n");
    const { drop } = await Promise.all(items.map((item) => item.brief && this.note(item)))
      .then(() => this.claude.submit(text, isTask))
      .catch((error) => ({ drop: error.message }));
    for (const { key } of items) this.queued.delete(key);
    if (drop !== undefined) return drop;
    this.inThisTurn.push(...items);
    this.record(keysOf(items));
  }

  private async note({ key, text }: Item): Promise<void> {
    if (this.noted.has(key)) return;
    this.noted.add(key);
    await this.claude.append([key], text);
  }

  private async acknowledge(keys: string[]): Promise<void> {
    await this.broker.report("written", { file: await this.claude.file(), keys });
    await this.broker.report("stored", { keys });
  }

  private track(work: Promise<unknown>): void {
    const tracked = work.catch((error) => this.claude.notify(error.message)).finally(() => this.confirming.delete(tracked));
    this.confirming.add(tracked);
  }
}
