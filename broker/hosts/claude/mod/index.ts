// mailbus for Claude Code. All policy and wording is the broker's: this carries events and effects.
// Claude Code reads a mod's uses of `$` off its source, so they are all spelled out in this file.

import { Broker } from "./broker.ts";
import { type Child, type Claude, fromHere, LATE, within } from "./claude.ts";
import { type Connection, type Handlers, Lost } from "./connection.ts";
import { PYTHON } from "./python.ts";
import { Runs } from "./runs.ts";

const PREFIX = "mcp__mailbus__";
const PEOPLE = new Set(["composer", "bridge", "sdk"]);
const READ_ONLY = new Set(["Read", "Grep", "Glob", "WebFetch", "WebSearch", "ToolSearch"]);
const EDITING = new Set(["Edit", "Write", "NotebookEdit"]);

let claude: Claude;
let broker: Broker;
let runs: Runs;
let attachTo: (address: string) => Promise<void>;
let isInteractive = true;
let guarding = false;
let needsPerson = false;
let name = "";
let effort: unknown;
/** A delegate's address, which it keeps through /clear. */
let ownAddress: string | undefined;
let allowedTools: string[] | undefined;
let hiddenTools: string[] = [];
const commands = new Set<string>();

const textOf = (content: any): string => (typeof content === "string" ? content : content.map((block: any) => block.text ?? "").join(""));

async function open($: any, argv: string[]): Promise<Child> {
  const { token } = await $.process.open({ argv });
  return {
    read: () => $.process.read({ token }),
    send: (text) => $.process.send({ token, text }),
    end: () => $.process.end({ token }),
  };
}

function claudeOf($: any): Claude {
  const fromTheStart = fromHere();
  return {
    open: (argv) => open($, argv),
    after: (milliseconds, action) => $.clock.after(milliseconds, action),
    submit: (text, asUser) => fromTheStart(() => $.prompt.submit({ text, wait: false, ...(asUser && { asUser }) })),
    append: (keys, text) =>
      $.session.append({
        message: { name: "mailbus.mail", data: { keys }, type: text ? "user" : "system", content: text ? [{ type: "text", text }] : [] },
      }),
    appended: async () => (await $.session.messages({ name: "mailbus.mail" })).flatMap((row: any) => row.data.keys),
    prompts: async () => (await $.session.messages({ as: "api" })).map(({ content }: any) => textOf(content)),
    hasWorkingSubagent: async () => (await $.agent.list()).some(({ kind, status }: any) => kind === "local_agent" && status === "running"),
    file: async () => (await $.session.info()).transcriptPath,
    // Claude Code draws one line at a time, each under our name.
    notify: (text) => text.replace(/^mailbus: /, "").split("\n").forEach((line) => line && $.ui.log(line)),
  };
}

/** A hook has ten seconds, but its clock stands while it reads from a child, so wait on an idle one. */
async function patiently<T>($: any, work: Promise<T>): Promise<T> {
  const early = await within(claude, 1000, work);
  if (early !== LATE) return early;
  const idler = await open($, ["cat"]);
  return (await Promise.all([work.finally(idler.end), idler.read()]))[0];
}

async function admit($: any, args: object, signal?: AbortSignal): Promise<void> {
  if (!guarding) return;
  try {
    await patiently($, broker.persist("admit", args, signal));
  } catch (error) {
    if (signal?.aborted) return; // Claude Code has given up what waited.
    if (!(error instanceof Lost)) throw error;
    for await (const _ of $.process.spawn({ argv: PYTHON.gate }));
  }
}

async function linger(signal: AbortSignal): Promise<void> {
  await runs.transcript.confirmed();
  runs.lingering = true;
  await broker.persist("linger", {}, signal).catch(() => {}); // With no broker, nothing is coming.
  runs.lingering = false;
}

async function attach($: any, address: string): Promise<void> {
  let hello: any;
  let registered: Promise<unknown> | undefined;

  async function describe() {
    const [cwd, model, sandbox] = await Promise.all([$.session.root(), $.session.model(), $.settings.read({ key: "sandbox" })]);
    const thinking = typeof effort === "string" ? effort : null;
    return { cwd, env: hello.env, trusted: hello.trusted, model, thinking, workspace: sandbox?.enabled ? cwd : null };
  }

  const handlers: Handlers = {
    describe,
    async show({ how, items }) {
      await registered;
      return mine.show(how, items);
    },
    notify: ({ text }) => claude.notify(text),
    abort: () => (mine.turnId ? $.turn.abort({ turnId: mine.turnId }) : mine.settle({ status: "stopped", text: mine.said })),
    update(view) {
      guarding = view.guarding;
      $.ui.status(view.footer || undefined);
      const hiding = Object.keys(view.tools).flatMap((tool) => (view.tools[tool] ? [] : PREFIX + tool));
      if (String(hiding) !== String(hiddenTools)) $.ui.invalidate("tool.offer");
      hiddenTools = hiding;
    },
    async quit() {
      mine.quitting = !(await $.prompt.read()).text && !mine.turnId;
      if (mine.quitting) $.command.run({ command: "exit" }).catch(() => (mine.quitting = false));
      return mine.quitting;
    },
  };

  async function introduce(connection: Connection): Promise<void> {
    hello = await connection.hello;
    const [{ version }, file, caller] = await Promise.all([$.session.version(), claude.file(), describe(), mine.transcript.load()]);
    const offer = await connection.call("attach", { host: "claude", version, pid: hello.pid, address, file, name, caller });
    for (const command of offer.commands) commands.add(command.name);
    // Claude Code may refuse a tool or a command, and mail still works without it.
    registered = Promise.all([
      $.env.set("MAILBUS_ADDRESS", offer.env.MAILBUS_ADDRESS),
      $.env.set("MAILBUS_ROOT", offer.env.MAILBUS_ROOT),
      ...(allowedTools?.length === 0 ? [] : offer.tools).map(({ name, description, parameters: inputSchema }: any) =>
        $.tool.register({ name, description, inputSchema, isDeferred: false }),
      ),
      ...offer.commands.map((command: object) => $.command.register({ ...command, immediate: true })),
    ]).catch((error) => claude.notify(error.message));
    await connection.call("ready", { running: mine.running, typed: mine.typed });
    if (needsPerson) await connection.call("needs_person", { needed: true });
  }

  await $.env.set("MAILBUS_ADDRESS", undefined);
  broker = new Broker(claude, [...PYTHON.pipe, address, isInteractive ? "interactive" : "print"], handlers, introduce);
  const mine = (runs = new Runs(claude, broker, !isInteractive));
  await broker.open();
  await registered;
}

export function register(on: any): void {
  on("classic.SessionStart", (_$: any, e: any, next: any) => {
    name = e.session_title ?? "";
    if (e.source === "startup" || e.source === "resume") void broker?.report("renamed", { name });
    return next(e);
  });

  on("session.start", async ($: any, e: any, next: any) => {
    claude = claudeOf($);
    attachTo = (address) => attach($, address);
    isInteractive = e.isInteractive;
    ownAddress = await $.env.get("MAILBUS_CLAUDE_ADDRESS");
    allowedTools = JSON.parse((await $.env.get("MAILBUS_CLAUDE_TOOLS")) ?? "null") ?? undefined;
    if (allowedTools) {
      on("tool.offer", async (_$: any, e: any, next: any) =>
        (await broker.persist("offers", { rules: allowedTools, tool: e.tool })) ? next(e) : { isOffered: false },
      );
    }
    // Nothing that this session starts may take itself for the delegate.
    await Promise.all([$.env.set("MAILBUS_CLAUDE_ADDRESS", undefined), $.env.set("MAILBUS_SOCKET", undefined)]);
    await patiently($, attachTo(ownAddress ?? (await $.session.id())));
    return next(e);
  });

  on("session.load", async ($: any, e: any, next: any) => {
    const before = await $.session.id();
    const loaded = await next(e);
    if (!loaded.id || loaded.id === before) return loaded;
    if (e.id) ownAddress = undefined;
    const farewell = await broker.report("leaving", { reason: "replaced" });
    broker.close();
    if (farewell) claude.notify(farewell);
    await patiently($, attachTo(ownAddress ?? loaded.id));
    return loaded;
  });

  on("session.end", (_$: any, e: any, next: any) => {
    if (e.reason !== "clear" && e.reason !== "resume") broker.close();
    return next(e);
  });
  on("session.state", (_$: any, e: any, next: any) => {
    if (needsPerson !== (e.status === "waiting")) void broker?.report("needs_person", { needed: (needsPerson = !needsPerson) });
    return next(e);
  });
  on("session.stop", (_$: any, e: any, next: any) => {
    runs.stopStands = true;
    return next(e);
  });
  on("prompt.submit", (_$: any, e: any, next: any) => {
    if (PEOPLE.has(e.origin.kind)) runs.personTyped();
    if (e.origin.kind === "task-notification" && e.turnId) runs.background.hasUnreadNotice = false;
    return next(e);
  });
  on("prompt.mention", async ($: any, e: any, next: any) => {
    await admit($, {}, next.signal);
    return next(e);
  });

  on("turn.start", async ($: any, e: any, next: any) => {
    if (!e.agentId) await patiently($, runs.turnStarted(e.turnId));
    return next(e);
  });
  // Each hook that hears an event costs it time, so these match as narrowly as they can.
  on("turn.step", { index: 0 }, async function* ($: any, e: any, next: any) {
    if (!e.agentId) effort = e.effort;
    await admit($, {}, next.signal);
    return yield* next(e);
  }).catch(async function* ($: any, e: any, next: any) {
    if (!next.called) await $.turn.abort({ turnId: e.turnId });
    return yield* next(e);
  });
  on("session.append", { door: "response", message: { content: { type: "text" } } }, (_$: any, e: any, next: any) => {
    const text = textOf(e.message.content);
    // What the provider said of a failure comes as a response that no request will carry.
    if (text && !e.agentId) runs[e.message.role ? "said" : "error"] = text;
    return next(e);
  });
  on("session.append", { door: "tool-result", origin: { tool: /^mcp__mailbus__/ } }, async (_$: any, e: any, next: any) => {
    const stored = await next(e);
    runs.resultStored(e.message.content[0].tool_use_id);
    return stored;
  });
  on("session.append", { door: "queue" }, (_$: any, e: any, next: any) => {
    runs.background.queued(textOf(e.message.content));
    return next(e);
  });
  on("turn.complete", async ($: any, e: any, next: any) => {
    if (e.agentId) return next(e);
    const lingering = !isInteractive && e.reason === "answer" ? linger(next.signal) : undefined;
    await patiently($, runs.turnCompleted(e, lingering));
    if (!isInteractive) await admit($, {});
    return next(e);
  });

  on("tool.offer", { tool: /^mcp__mailbus__/ }, async (_$: any, e: any, next: any) => ({
    isOffered: !hiddenTools.includes(e.tool) && (await next(e)).isOffered,
    breakPromptCache: true, // Or a tool that comes or goes would wait for the next compaction.
  }));
  on("tool.call", async ($: any, e: any, next: any) => {
    const { tool, command, subagent_type } = e;
    if (allowedTools) await broker.persist("check_call", { rules: allowedTools, tool, given: { command, subagent_type } });
    await admit($, { tool, read_only: READ_ONLY.has(tool) }, next.signal);
    const outcome = await next(e);
    if (!e.agentId) runs.background.toolReturned(tool, outcome.result);
    if (guarding && EDITING.has(tool) && !outcome.isError && !outcome.deny) {
      void broker.report("edited", { path: e.file_path ?? e.notebook_path });
    }
    return outcome;
  }).catch((_$: any, e: any, next: any) => (next.called ? next(e) : { deny: `Not run: ${next.error.message ?? "mailbus held it for too long"}` }));

  // Not at tool.call, which comes before the question of permission.
  on("tool.run", { tool: /^mcp__mailbus__/ }, async ($: any, e: any, next: any) => {
    const { tool, tool_use_id, agentId, requestMeta, ...given } = e;
    try {
      const { text, keys } = await patiently($, broker.call("tool", { name: tool.slice(PREFIX.length), arguments: given }, next.signal));
      if (keys.length) runs.keysInResults.set(tool_use_id, keys);
      return { result: text };
    } catch (error: any) {
      return { deny: error.message };
    }
  });

  on("command.run", async ($: any, e: any, next: any) => {
    if (e.command === "rename" && e.args.trim()) void broker.report("renamed", { name: (name = e.args.trim()) });
    if (!commands.has(e.command)) return next(e);
    const outcome = await patiently($, broker.call("command", { name: e.command, line: e.args }, next.signal)).then(
      (text) => ({ text, exitCode: 0 }),
      (error) => ({ text: error.message, exitCode: 1 }),
    );
    if (!isInteractive) {
      if (!outcome.exitCode) await patiently($, linger(next.signal));
      return { ...outcome, isTextDisplayOnly: true };
    }
    // A command with output of its own would be left in the conversation for the model to read.
    if (outcome.text) claude.notify(outcome.text);
    return {};
  });
}
