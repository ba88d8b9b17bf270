"""The entry point of the `mailbus` command."""

import gc
import os
import sys

from broker import hosts
from broker.hosts import handover


def main() -> None:
    match sys.argv[1:]:
        # Loading click would add a tenth to the start of every session.
        case ["run", host, *args] if host in hosts.PROGRAMS and not _may_be_sandboxed():
            handover.become(host, args)
        case _:
            # Imports make no garbage, and looking for it there costs a short command a tenth.
            gc.disable()
            from broker import cli

            gc.freeze()
            gc.enable()
            cli.main()


def _may_be_sandboxed() -> bool:
    """A hint that costs no import. The command group makes sure, and refuses."""
    return "SANDBOX_RUNTIME" in os.environ or "CODEX_THREAD_ID" in os.environ
