// What each of a delegate's model responses cost.

import type { ModelUsage } from "claude-code";
import type { Usage } from "../../client/protocol.ts";

export class Meter {
  /** Claude Code prices only the whole session, and a resumed one starts with its old total. */
  constructor(private dollars = 0) {}

  read(tokens: ModelUsage, total: number | undefined): Usage {
    const cost = total === undefined ? undefined : Math.max(0, total - this.dollars);
    this.dollars = total ?? this.dollars;
    return {
      input: tokens.input_tokens,
      output: tokens.output_tokens,
      cache_read: tokens.cache_read_input_tokens,
      cache_write: tokens.cache_creation_input_tokens,
      cost,
    };
  }
}
