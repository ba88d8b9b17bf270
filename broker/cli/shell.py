"""What the commands that act as a parent share."""

import os
from collections.abc import Sequence

import click

from broker.caller import Caller
from mailbus.errors import Refused
from mailbus.mailbox import Mailbox

agents_option = click.option(
    "--agents",
    "agent_dirs",
    multiple=True,
    metavar="DIR",
    type=click.Path(file_okay=False),
    help="Look for agents in this folder first.",
)


def caller(agent_dirs: Sequence[str] = ()) -> Caller:
    try:
        return Caller(os.getcwd(), dict(os.environ), list(agent_dirs))
    except FileNotFoundError:
        raise Refused("The current folder no longer exists. Change to one that does.") from None


def complete_id(ctx: click.Context, _param: click.Parameter, typed: str) -> list[str]:
    from broker.api.shell import Shell

    shell = Shell(Mailbox(ctx.params.get("address"), ctx.params.get("root")))
    current = shell.records.current(shell.address, shell.checkout)
    return [one.id for one in current if one.id.startswith(typed)]
