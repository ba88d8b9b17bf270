// Gives a delegate the key that its parent had from --api-key, without putting it on a command line.

import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import { inherited } from "./describe.ts";

export default function key(pi: ExtensionAPI): void {
  // The commands that the model runs must not see it.
  inherited.mailbusKey ??= JSON.parse(process.env.MAILBUS_PI_KEY!);
  delete process.env.MAILBUS_PI_KEY;
  const { provider, key } = inherited.mailbusKey!;
  // This is what --api-key does. A key given to registerProvider would lose to a stored one.
  pi.on("session_start", (_event, ctx) => (ctx.modelRegistry as any).runtime.setRuntimeApiKey(provider, key));
}
