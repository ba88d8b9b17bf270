"""Finding Pi, and loading mailbus into it. Light, because `mailbus run pi` waits for this."""

import os
import sys

_HERE = os.path.dirname(__file__)
# Pi lists an extension by its folder's name.
EXTENSION = f"{_HERE}/mailbus/index.ts"
PROBE = f"{_HERE}/mailbus/probe.ts"
OLDEST = (1, 0, 3)
MISSING = "Pi is not on PATH. Install it with: npm install -g @earendil-works/pi-coding-agent"

_SUBCOMMANDS = ("install", "remove", "uninstall", "update", "list", "config", "auth", "mcp")


def with_mailbus(pi: list[str], args: list[str]) -> tuple[list[str], dict[str, str]]:
    """The command line for one launch with the extension, and what to add to its environment."""
    extension = [] if args and args[0] in _SUBCOMMANDS else ["--extension", EXTENSION]
    return [*pi, *extension, *args], {"MAILBUS_PYTHON": sys.executable}
