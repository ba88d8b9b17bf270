"""What the commands that act as a parent share."""

import os
from collections.abc import Sequence
from dataclasses import replace

import click
import msgspec

from broker.caller import Caller
from broker.power import Power
from mailbus import presence
from mailbus.errors import Refused
from mailbus.mailbox import Mailbox
from mailbus.store import Store

agents_option = click.option(
    "--agents",
    "agent_dirs",
    multiple=True,
    metavar="DIR",
    type=click.Path(file_okay=False),
    help="Look for agents in this folder first.",
)


def caller(agent_dirs: Sequence[str] = ()) -> Caller:
    """This process as a parent. In a session's shell it has that session's limits."""
    try:
        plain = Caller(os.getcwd(), dict(os.environ), list(agent_dirs))
    except FileNotFoundError:
        raise Refused("The current folder no longer exists. Change to one that does.") from None
    context = click.get_current_context(silent=True)
    if not (session := presence.around(Store(context.params.get("root") if context else None))):
        return plain
    return replace(plain, is_a_sessions_shell=True, power=msgspec.convert(session.power, Power))


def complete_id(ctx: click.Context, _param: click.Parameter, typed: str) -> list[str]:
    from broker.api.shell import Shell

    shell = Shell(Mailbox(ctx.params.get("address"), ctx.params.get("root")))
    current = shell.records.current(shell.address, shell.checkout)
    return [one.id for one in current if one.id.startswith(typed)]
