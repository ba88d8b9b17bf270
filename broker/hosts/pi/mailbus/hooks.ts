// The message:* and session:launch hooks on pi.events.

import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import type { Broker } from "../../client/broker.ts";
import { Lost, messageOf } from "../../client/connection.ts";
import type { SocketTransport } from "./socket.ts";

/** What another extension has emitted, which may be anything. */
type Payload = Record<string, unknown>;

interface Inbound {
  path: string;
  handled: boolean;
}

const BLOCK_MS = 2_500;
// The broker refuses a call that it gets later than this, so that an error means "not sent".
const VALID_MS = 1_500;

export function provideHooks(pi: ExtensionAPI, broker: Broker, transport: SocketTransport, beforeMail: () => Promise<void>) {
  const emitted = new Map<string, boolean>();

  function emitInbound(payload: Inbound): boolean {
    const { path } = payload;
    if (!emitted.has(path)) {
      emitted.set(path, false);
      pi.events.emit("message:inbound", payload);
      emitted.set(path, Boolean(payload.handled));
    }
    return emitted.get(path)!;
  }

  function ask<T>(call: string, args: object): T {
    const { connection } = broker;
    if (!connection || connection.isStalled) throw new Error("mailbus's broker is not answering");
    try {
      return transport.callBlocking(call, args, BLOCK_MS);
    } catch (error) {
      if (error instanceof Lost) {
        connection.isStalled = true;
        connection.call("declarations", {}).catch(() => {}); // Any answer ends the stall.
      }
      throw error;
    }
  }

  function provide(hook: string, keys: string[]): void {
    pi.events.on(hook, (emitted) => {
      const payload = emitted as Payload;
      if (payload.envelope || payload.error) return;
      try {
        const args = Object.fromEntries(keys.map((key) => [key, payload[key]]));
        Object.assign(payload, ask(hook, { ...args, expires: (Date.now() + VALID_MS) / 1000 }));
      } catch (error) {
        payload.error = messageOf(error);
      }
    });
  }

  provide("message:send", ["to", "body"]);
  provide("message:reply", ["to", "inReplyTo", "body", "status"]);
  let scanning = false;
  pi.events.on("message:scan", (payload) => {
    if (scanning) return;
    scanning = true;
    try {
      for (let handled = {}; ; ) {
        const { scanned, mail } = ask<{ scanned: boolean; mail: Inbound[] }>("message:scan", { handled });
        if (!mail.length) return void (scanned && ((payload as Payload).scanned = true));
        handled = Object.fromEntries(mail.map((inbound) => [inbound.path, emitInbound(inbound)]));
      }
    } catch {
      // `scanned` stays unset, which says that nobody looked.
    } finally {
      scanning = false;
    }
  });

  return {
    inbound: (payload: Inbound) => beforeMail().then(() => emitInbound(payload)),
    launch(payload: Payload) {
      pi.events.emit("session:launch", payload);
      // A listener may have put anything there, such as a number for a variable.
      const args = Array.isArray(payload.args) ? payload.args.map(String) : undefined;
      const variables = Object.entries(payload.env ?? {}).filter(([, value]) => value != null);
      return { args, env: Object.fromEntries(variables.map(([name, value]) => [name, String(value)])) };
    },
  };
}
