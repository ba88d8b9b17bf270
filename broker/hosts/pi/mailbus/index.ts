// mailbus for Pi. All policy and wording is the broker's: this only carries events and effects.

import { type ExtensionAPI, type ExtensionContext, VERSION } from "@earendil-works/pi-coding-agent";
import { Broker } from "../../client/broker.ts";
import { type Connection, messageOf } from "../../client/connection.ts";
import type { DeclaredCommand, DeclaredTool, Effects, Level } from "../../client/protocol.ts";
import { describe } from "./describe.ts";
import { isHeadless, leave } from "./headless.ts";
import { provideHooks } from "./hooks.ts";
import { SocketTransport } from "./socket.ts";
import { keepExclusions, loadout } from "./tools.ts";
import type { Item } from "./transcript.ts";
import { exitsWhenIdle, Turns } from "./turns.ts";

const COMMAND_MS = 60_000;
// Pi asks again only at the next key, so giving up on a busy machine leaves no menu at all.
const COMPLETION_MS = 5_000;
// Outlives a change of session, which nothing else here does.
const across = globalThis as { mailbusFarewell?: string };

export default function mailbus(pi: ExtensionAPI, python = process.env.MAILBUS_PYTHON): void {
  const copies = { loaded: false };
  pi.events.emit("mailbus:loading", copies);
  if (copies.loaded) return;
  pi.events.on("mailbus:loading", (other) => ((other as typeof copies).loaded = true));

  const transport = new SocketTransport(python ?? "python3");
  const broker = new Broker(transport);
  keepExclusions(pi);
  const turns = new Turns(pi, broker);
  let ctx: ExtensionContext;
  let opened: Promise<void> | undefined;
  let wanted: Record<string, boolean> = {};
  let described = { tools: "", heard: Promise.resolve() };

  /** Pi has no event for a change of tools, so we look whenever the session's power is about to count. */
  function reportPower(): Promise<void> {
    const tools = JSON.stringify(loadout(pi));
    if (tools !== described.tools) described = { tools, heard: broker.report("described", { caller: describe(pi, ctx, false) }) };
    return described.heard;
  }

  function notify(text: string, level: Level = "info"): void {
    if (ctx.hasUI && !isHeadless) ctx.ui.notify(text, level);
    else console.error(text);
  }

  function setActive(): void {
    const active = pi.getActiveTools();
    const known = pi.getAllTools().map((tool) => tool.name);
    const changed = Object.keys(wanted).filter((name) => known.includes(name) && wanted[name] !== active.includes(name));
    if (changed.length) pi.setActiveTools([...active, ...changed].filter((name) => wanted[name] ?? true));
  }

  const effects: Effects<Item> = {
    ...provideHooks(pi, broker, transport, reportPower),
    show: ({ how, items }) => turns.show(how, items, ctx),
    describe: () => describe(pi, ctx, true),
    notify: ({ text, level }) => notify(text, level),
    abort: () => turns.abort(ctx),
    update({ footer, guarding, tools }) {
      ctx.ui.setStatus("mailbus", footer || undefined);
      turns.guarding = guarding;
      wanted = tools;
      setActive();
    },
    quit: () => turns.quit(ctx),
  };

  function registerTool({ hidden, ...tool }: DeclaredTool): void {
    pi.registerTool({
      ...tool,
      label: tool.name,
      defaultActive: !hidden,
      // Pi checks arguments against the schema first, and models leave out a parameter in many ways.
      prepareArguments: (given) =>
        Object.fromEntries(
          Object.entries(given ?? {}).filter(
            ([name, value]) =>
              value !== null && (tool.parameters.properties[name]?.type === "string" || (value !== "" && value !== "null")),
          ),
        ),
      async execute(_id: string, args: unknown, signal?: AbortSignal) {
        const { text, keys } = await broker.call("tool", { name: tool.name, arguments: args }, signal);
        for (const key of keys) turns.transcript.track(key);
        return { content: [{ type: "text", text }], details: { mailbusKeys: keys } };
      },
    });
  }

  function registerCommand({ name, description }: DeclaredCommand): void {
    pi.registerCommand(name, {
      description,
      async getArgumentCompletions(typed) {
        const choices = await broker.call("complete", { name, typed }, AbortSignal.timeout(COMPLETION_MS)).catch(() => []);
        return choices.length ? choices : null;
      },
      async handler(line, commandCtx) {
        try {
          const said = await broker.call("command", { name, line }, AbortSignal.timeout(COMMAND_MS));
          if (said) notify(said);
          await turns.linger(commandCtx);
        } catch (error) {
          notify(messageOf(error), "error");
          if (exitsWhenIdle(ctx)) process.exitCode = 1;
        }
      },
    });
  }

  async function introduce(connection: Connection): Promise<void> {
    const { tools, commands, env } = await connection.call("attach", {
      host: "pi",
      version: VERSION,
      pid: process.pid,
      address: ctx.sessionManager.getSessionId(),
      file: ctx.sessionManager.getSessionFile(),
      name: pi.getSessionName() ?? "",
      caller: describe(pi, ctx, false),
      protocol: 2,
    });
    described.tools = ""; // This broker has heard nothing that the last one did.
    Object.assign(process.env, env);
    tools.forEach(registerTool);
    commands.forEach(registerCommand);
    setActive(); // Pi brings back a tool that was active when the session was last open.
  }

  function open(context: ExtensionContext): Promise<void> {
    ctx = context;
    delete process.env.MAILBUS_ADDRESS;
    const address = ctx.sessionManager.getSessionId();
    const warn = (reason: string) => notify(`mailbus: ${reason}`, "warning");
    return broker.open({ address, effects, introduce, warn, giveUp: isHeadless ? leave : undefined });
  }

  // An earlier extension may ask something as the session starts, and so keep that event from us.
  if (isHeadless) pi.on("ui_prompt_start", (_event, context) => (opened ??= open(context)));
  pi.on("session_start", async (_event, context) => {
    await (opened ??= open(context));
    if (across.mailbusFarewell) notify(across.mailbusFarewell);
    across.mailbusFarewell = undefined;
  });
  // This follows every session_start handler, so all listeners are in place before any mail.
  pi.on("resources_discover", async () => {
    await Promise.all([reportPower(), broker.ready()]);
    setImmediate(turns.onScreen.resolve);
  });
  pi.on("tool_call", reportPower);
  pi.on("user_bash", reportPower);
  pi.on("agent_settled", reportPower);
  pi.on("session_info_changed", ({ name }) => broker.report("renamed", { name: name ?? "" }));
  pi.on("session_shutdown", async ({ reason }) => {
    turns.quitting = true;
    if (exitsWhenIdle(ctx)) {
      await turns.admit({}, ctx).catch(() => {});
      await broker.report("leave_no_windows", {});
    }
    across.mailbusFarewell = await broker.report("leaving", { reason });
    broker.close();
    transport.close();
  });
}
