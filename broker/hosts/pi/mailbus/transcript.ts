// Putting the broker's items into Pi's conversation, and finding out which are really stored.

import { existsSync } from "node:fs";
import type { ExtensionAPI, ExtensionContext } from "@earendil-works/pi-coding-agent";
import { Text } from "@earendil-works/pi-tui";

export interface Item {
  key: string;
  text: string;
  headline: string;
  preview: string;
  as_prompt: boolean;
}

interface Message {
  role?: string;
  content?: string | { type: string; text?: string }[];
  details?: { mailbusKeys?: string[] };
}

/** As much of a session's entry as says which items it holds. */
interface Entry {
  customType?: string;
  details?: { key: string };
  message?: Message;
}

const TYPE = "mailbus";
const PREVIEW_LINES = 3;

function asMessage({ key, text, headline, preview }: Item) {
  return { customType: TYPE, content: text, display: true, details: { key, headline, preview } };
}

export class Transcript {
  /** Keys that the broker has not yet been told are stored, each with whether it is a prompt's. */
  private unconfirmed = new Map<string, boolean>();
  // Not Pi's own queue, which Escape empties.
  private forNextGap: Item[] = [];
  /** Keys that began this turn. Pi stores their message only once the turn is under way. */
  private wokeWith = new Set<string>();
  private pi: ExtensionAPI;

  constructor(pi: ExtensionAPI) {
    this.pi = pi;
    pi.registerMessageRenderer<Item>(TYPE, (message, { expanded, outputPad }, theme) => {
      const { headline, preview } = message.details!;
      const text = (content: string) => new Text(content, outputPad ?? 1, 0);
      const title = text(theme.bold(theme.fg("accent", headline)));
      const body = text(expanded ? textOf(message) : preview);
      const render = (width: number) => {
        const lines = body.render(width);
        if (expanded || lines.length <= PREVIEW_LINES + 1) return [...title.render(width), ...lines];
        return [...title.render(width), ...lines.slice(0, PREVIEW_LINES), ...text(theme.fg("dim", "…")).render(width)];
      };
      return { render, invalidate: () => [title, body].forEach((part) => part.invalidate()) };
    });
  }

  track(key: string, isPrompt = false): void {
    this.unconfirmed.set(key, isPrompt);
  }

  /** Track items, and return those that the conversation does not have already. */
  fresh(items: Item[], ctx: ExtensionContext): Item[] {
    for (const item of items) this.track(item.key, item.as_prompt);
    const present = this.present(ctx);
    return items.filter(({ key }) => !present.has(key) && !this.wokeWith.has(key) && !this.forNextGap.some((item) => item.key === key));
  }

  append(items: Item[]): void {
    for (const item of items) this.pi.sendMessage(asMessage(item), { triggerTurn: false });
  }

  /** Start one run with them all. */
  wake(items: Item[]): void {
    this.wokeWith = new Set(items.map((item) => item.key));
    const prompts = items.filter((item) => item.as_prompt);
    const others = items.filter((item) => !item.as_prompt);
    const last = prompts.length ? undefined : others.pop();
    this.append(others);
    if (last) this.pi.sendMessage(asMessage(last), { triggerTurn: true });
    else this.pi.sendUserMessage(prompts.map((item) => item.text).join("\n\n"), { deliverAs: "steer" });
  }

  holdForGap(items: Item[]): void {
    this.forNextGap.push(...items);
  }

  /** The held items, as entries for a turn boundary. */
  takeForGap() {
    return this.forNextGap.splice(0).map((item) => ({ type: "custom_message" as const, ...asMessage(item) }));
  }

  /** The broker takes back whatever has not been stored by now. */
  turnEnded(): void {
    this.forNextGap = [];
    this.wokeWith.clear();
  }

  /** The tracked keys that are now in the session's file. Pi creates that only with a first turn. */
  confirm(ctx: ExtensionContext): string[] {
    const file = ctx.sessionManager.getSessionFile();
    if (!this.unconfirmed.size || (file && !existsSync(file))) return [];
    return [...this.present(ctx)].filter((key) => this.unconfirmed.delete(key));
  }

  private present(ctx: ExtensionContext): Set<string> {
    const prompts = [...this.unconfirmed].filter(([, isPrompt]) => isPrompt).map(([key]) => key);
    const present = new Set<string>();
    for (const entry of ctx.sessionManager.getEntries() as Entry[]) {
      const keys = entry.customType === TYPE ? [entry.details?.key ?? ""] : entry.message?.details?.mailbusKeys;
      for (const key of keys ?? []) if (this.unconfirmed.has(key)) present.add(key);
      // A user message has no room for details, so a prompt has its key in its text.
      if (prompts.length && entry.message?.role === "user") {
        for (const key of prompts) if (textOf(entry.message).includes(key)) present.add(key);
      }
    }
    return present;
  }
}

export function textOf({ content = [] }: Pick<Message, "content">): string {
  return typeof content === "string" ? content : content.flatMap((part) => (part.type === "text" ? part.text : [])).join("\n");
}
