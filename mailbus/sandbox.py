"""Whether this process is a command in an agent's sandboxed shell.

There it sees no other process, can seldom write under the root, and may reach no socket.
"""

import os
from contextlib import suppress

WAY_OUT = "Use mailbus's tools instead, or run this command outside the sandbox."


def is_active() -> bool:
    if "CLAUDECODE" in os.environ and "SANDBOX_RUNTIME" in os.environ:
        return True
    if "CODEX_THREAD_ID" in os.environ:
        # Codex sets the variable on macOS. On Linux its sandbox is the first process that we see.
        with suppress(OSError), open("/proc/1/cmdline", "rb") as first:
            return b"codex-linux-sandbox" in first.read()
        return "CODEX_SANDBOX" in os.environ
    return False
