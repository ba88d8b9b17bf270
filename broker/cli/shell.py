"""What the commands that act as a parent share."""

import os
from collections.abc import Sequence
from typing import Any

import click

from broker.delegation.records import Records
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


def caller(agent_dirs: Sequence[str] = ()) -> dict[str, Any]:
    try:
        return {"cwd": os.getcwd(), "env": dict(os.environ), "agent_dirs": list(agent_dirs)}
    except FileNotFoundError:
        raise Refused("The current folder no longer exists. Change to one that does.") from None


def complete_id(ctx: click.Context, _param: click.Parameter, typed: str) -> list[str]:
    mailbox = Mailbox(ctx.params.get("address"), ctx.params.get("root"))
    ids = Records(mailbox.store).current_ids(mailbox.address)
    return [one for one in ids if one.startswith(typed)]
