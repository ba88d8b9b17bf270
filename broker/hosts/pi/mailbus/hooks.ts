// The message:* and session:launch hooks on pi.events.

import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import type { Broker } from "./broker.ts";
import { callBlocking, type Handlers, Lost } from "./connection.ts";

const BLOCK_MS = 2_500;
// The broker refuses a call that it gets later than this, so that an error means "not sent".
const VALID_MS = 1_500;

export function provideHooks(pi: ExtensionAPI, broker: Broker): Handlers {
  const emitted = new Map<string, boolean>();

  function emitInbound(payload: any): boolean {
    const { path } = payload;
    if (!emitted.has(path)) {
      emitted.set(path, false);
      pi.events.emit("message:inbound", payload);
      emitted.set(path, Boolean(payload.handled));
    }
    return emitted.get(path)!;
  }

  function ask(call: string, args: object): any {
    const { connection } = broker;
    if (!connection || connection.stalled) throw new Error("mailbus's broker is not answering");
    try {
      return callBlocking(connection.path, call, args, BLOCK_MS);
    } catch (error) {
      if (error instanceof Lost) {
        connection.stalled = true;
        connection.call("declarations").catch(() => {}); // Any answer ends the stall.
      }
      throw error;
    }
  }

  function provide(hook: string, keys: string[]): void {
    pi.events.on(hook, (payload: any) => {
      if (payload.envelope || payload.error) return;
      try {
        const args = Object.fromEntries(keys.map((key) => [key, payload[key]]));
        Object.assign(payload, ask(hook, { ...args, expires: (Date.now() + VALID_MS) / 1000 }));
      } catch (error: any) {
        payload.error = error.message;
      }
    });
  }

  provide("message:send", ["to", "body"]);
  provide("message:reply", ["to", "inReplyTo", "body", "status"]);
  let scanning = false;
  pi.events.on("message:scan", (payload: any) => {
    if (scanning) return;
    scanning = true;
    try {
      for (let handled = {}; ; ) {
        const { scanned, mail } = ask("message:scan", { handled });
        if (!mail.length) return void (scanned && (payload.scanned = true));
        handled = Object.fromEntries(mail.map((inbound: any) => [inbound.path, emitInbound(inbound)]));
      }
    } catch {
      // `scanned` stays unset, which says that nobody looked.
    } finally {
      scanning = false;
    }
  });

  return {
    inbound: emitInbound,
    launch(payload) {
      pi.events.emit("session:launch", payload);
      return { args: payload.args, env: payload.env };
    },
  };
}
