"""Finding Claude Code, and loading mailbus into it. Light, because `mailbus run` waits for this."""

import os
from collections.abc import Mapping

from broker.hosts.claude import plugin

OLDEST = (2, 1, 358)
HOW_TO_GET = "Get it with: npm install -g @anthropic-ai/claude-code"
MISSING = f"Claude Code is not on PATH. {HOW_TO_GET}"


def with_mailbus(
    claude: list[str], args: list[str], env: Mapping[str, str] = os.environ
) -> tuple[list[str], dict[str, str]]:
    """The command line for one launch with the plugin, and what to add to its environment."""
    return [*claude, f"--plugin-dir={plugin.cached(env)}", *args], {}
