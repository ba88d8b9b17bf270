"""The entry point of the `mailbus` command."""

import os
import sys

from broker import hosts
from broker.hosts import handover


def main() -> None:
    match sys.argv[1:]:
        # Loading click would add a tenth to the start of every session.
        case ["run", host, *args] if host in hosts.PROGRAMS and not _may_be_limited():
            handover.become(host, args)
        case ["delegate", *_] if not _may_be_sandboxed():
            _run_command(needs_a_broker=True)
        case _:
            _run_command(needs_a_broker=False)


def _run_command(*, needs_a_broker: bool) -> None:
    from broker import loading

    with loading.quickly():
        if needs_a_broker:
            from broker.rpc import client

            client.warm_up()
        from broker import cli
    cli.main()


def _may_be_sandboxed() -> bool:
    """A hint that costs no import. The command group makes sure, and refuses."""
    return "SANDBOX_RUNTIME" in os.environ or "CODEX_THREAD_ID" in os.environ


def _may_be_limited() -> bool:
    """A hint likewise, that this is a session's shell."""
    return _may_be_sandboxed() or any(name.startswith("MAILBUS_ADDRESS") for name in os.environ)
