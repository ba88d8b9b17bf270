"""The process that runs command agents: one in a pane, or with no pane, several in turn."""

import sys

from broker import loading
from broker.placements import launcher


def main(socket_path: str) -> None:
    plan = launcher.fetch(socket_path) or launcher.give_up()

    # Only now, so that the parent's broker has its answer while these load.
    with loading.quickly():
        import asyncio

        from broker.hosts.command.runner import Runner
        from mailbus.errors import MailbusError, explain

    try:
        while plan:
            asyncio.run(Runner(plan).run())
            plan = None if plan["in_pane"] else launcher.fetch(socket_path, finished=plan["id"])
    except (MailbusError, OSError) as error:
        sys.exit(f"mailbus: {explain(error)}")


main(*sys.argv[1:])
