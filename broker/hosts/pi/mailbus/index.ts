// mailbus for Pi. All policy and wording is the broker's: this only carries events and effects.

import { type ExtensionAPI, type ExtensionContext, VERSION } from "@earendil-works/pi-coding-agent";
import { Broker, LATE } from "./broker.ts";
import { type Connection, type Handlers, stopWorker } from "./connection.ts";
import { describe } from "./describe.ts";
import { provideHooks } from "./hooks.ts";
import { exitsWhenIdle, Runs } from "./runs.ts";

const COMMAND_MS = 60_000;
// Outlives a change of session, which nothing else here does.
const across = globalThis as { mailbusFarewell?: string };

export default function mailbus(pi: ExtensionAPI, python = process.env.MAILBUS_PYTHON): void {
  const copies = { loaded: false };
  pi.events.emit("mailbus:loading", copies);
  if (copies.loaded) return;
  pi.events.on("mailbus:loading", (other: any) => (other.loaded = true));

  const broker = new Broker(python ?? "python3");
  const runs = new Runs(pi, broker);
  let ctx: ExtensionContext;
  let isReady = false;
  let lastFailure = "";
  let wanted: Record<string, boolean> = {};

  function notify(text: string, level: any = "info"): void {
    if (ctx.hasUI) ctx.ui.notify(text, level);
    else console.error(text);
  }

  function setActive(): void {
    const active = pi.getActiveTools();
    const known = pi.getAllTools().map((tool) => tool.name);
    const changed = Object.keys(wanted).filter((name) => known.includes(name) && wanted[name] !== active.includes(name));
    if (changed.length) pi.setActiveTools([...active, ...changed].filter((name) => wanted[name] ?? true));
  }

  const handlers: Handlers = {
    ...provideHooks(pi, broker),
    show: ({ how, items }) => runs.show(how, items, ctx),
    describe: () => describe(pi, ctx, true),
    notify: ({ text, level }) => notify(text, level),
    abort: () => ctx.abort(),
    update({ footer, guarding, tools }) {
      ctx.ui.setStatus("mailbus", footer || undefined);
      runs.guarding = guarding;
      wanted = tools;
      setActive();
    },
    quit() {
      runs.quitting = ctx.isIdle() && !ctx.ui.getEditorText();
      if (runs.quitting) setImmediate(() => ctx.shutdown());
      return runs.quitting;
    },
  };

  function registerTool({ hidden, ...tool }: any): void {
    pi.registerTool({
      ...tool,
      label: tool.name,
      defaultActive: !hidden,
      // Pi checks arguments against the schema first, and models leave out a parameter in many ways.
      prepareArguments: (given: any) =>
        Object.fromEntries(
          Object.entries(given ?? {}).filter(
            ([name, value]) =>
              value !== null && (tool.parameters.properties[name]?.type === "string" || (value !== "" && value !== "null")),
          ),
        ),
      async execute(_id: string, args: object, signal?: AbortSignal) {
        const { text, keys } = await broker.call("tool", { name: tool.name, arguments: args }, signal);
        for (const key of keys) runs.transcript.track(key);
        return { content: [{ type: "text", text }], details: { mailbusKeys: keys } };
      },
    });
  }

  function registerCommand({ name, description }: any): void {
    pi.registerCommand(name, {
      description,
      async getArgumentCompletions(typed) {
        const choices = await broker.call("complete", { name, typed }, AbortSignal.timeout(1000)).catch(() => []);
        return choices.length ? choices : null;
      },
      async handler(line, commandCtx) {
        try {
          const said = await broker.call("command", { name, line }, AbortSignal.timeout(COMMAND_MS));
          if (said) notify(said);
          await runs.linger(commandCtx);
        } catch (error: any) {
          notify(error.message, "error");
          if (exitsWhenIdle(ctx)) process.exitCode = 1;
        }
      },
    });
  }

  async function attach(connection: Connection): Promise<void> {
    const { tools, commands, env } = await connection.call("attach", {
      host: "pi",
      version: VERSION,
      pid: process.pid,
      address: ctx.sessionManager.getSessionId(),
      file: ctx.sessionManager.getSessionFile(),
      name: pi.getSessionName() ?? "",
      caller: describe(pi, ctx, false),
    });
    Object.assign(process.env, env);
    tools.forEach(registerTool);
    commands.forEach(registerCommand);
    setActive(); // Pi brings back a tool that was active when the session was last open.
    lastFailure = "";
    if (isReady) await connection.call("ready", { running: runs.running, typed: runs.typed });
  }

  function fail(reason: string): void {
    if (reason !== lastFailure) notify(`mailbus: ${(lastFailure = reason)}`, "warning");
  }

  pi.on("session_start", async (_event, context) => {
    ctx = context;
    delete process.env.MAILBUS_ADDRESS;
    const address = ctx.sessionManager.getSessionId();
    if ((await broker.open({ address, handlers, attach, fail })) === LATE) fail("its broker is slow to start");
    if (across.mailbusFarewell) notify(across.mailbusFarewell);
    across.mailbusFarewell = undefined;
  });
  // This follows every session_start handler, so all listeners are in place before any mail.
  pi.on("resources_discover", async () => {
    isReady = true;
    await broker.report("ready");
    setImmediate(runs.onScreen.resolve);
  });
  pi.on("session_info_changed", ({ name }) => broker.report("renamed", { name: name ?? "" }));
  pi.on("session_shutdown", async ({ reason }) => {
    runs.quitting = true;
    if (exitsWhenIdle(ctx)) await runs.admit({}, ctx).catch(() => {});
    across.mailbusFarewell = await broker.report("leaving", { reason });
    broker.close();
    stopWorker();
  });
}
