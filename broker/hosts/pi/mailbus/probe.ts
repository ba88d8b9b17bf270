// Prints this Pi's models and tools, for a parent that is not Pi.

import { writeSync } from "node:fs";
import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import { catalog } from "./describe.ts";

export default function probe(pi: ExtensionAPI): void {
  // Turns away a copy of mailbus that is installed in this Pi: it has no work here.
  pi.events.on("mailbus:loading", (probe: any) => (probe.loaded = true));
  pi.on("resources_discover", (_event, ctx) => {
    const line = Buffer.from(`\n${JSON.stringify({ catalog: catalog(pi, ctx, true) })}\n`);
    for (let at = 0; at < line.length; ) {
      try {
        at += writeSync(1, line, at);
      } catch (error: any) {
        if (error.code !== "EAGAIN") throw error;
      }
    }
  });
}
