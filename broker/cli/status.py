"""`status` and `open`."""

import os
from typing import Any

import click

from broker.api.shell import Shell
from broker.cli import shell as parent
from mailbus.cli import common
from mailbus.errors import Refused
from mailbus.mailbox import Mailbox


@click.command()
@click.argument("typed", metavar="[ID]", required=False, shell_complete=parent.complete_id)
@click.option("--all", "everything", is_flag=True, help="Every session's, old ones too.")
@click.option("--watch", is_flag=True, help="Keep a live table of the whole team on screen.")
@common.json_option
@common.pass_mailbox
def status(
    mailbox: Mailbox, typed: str | None, everything: bool, watch: bool, as_json: bool
) -> None:
    """Show who works, who is stuck and who needs you.

    With no ID it shows your unfinished delegations and your latest 20.
    """
    shell = Shell(mailbox)
    only = shell.find(typed) if typed else None

    def gather() -> list[dict[str, Any]]:
        if only:
            return _statuses(shell, only.parent, [only.id])
        records = shell.records
        owners = records.parents() if everything or watch else [shell.address]
        ids_of = records.ids_of if everything else records.current_ids
        found = [one for owner in owners for one in _statuses(shell, owner, ids_of(owner))]
        return sorted(found, key=lambda one: one["sent_at"])

    if as_json and not watch:
        common.write_json(gather())
        return
    from broker.cli import board

    if watch:
        board.watch(gather, as_json)
    elif statuses := gather():
        board.print_once(statuses)
    else:
        hint = "" if everything else " `mailbus status --all` shows every session's."
        common.remark(f"There are no delegations.{hint}")


def _statuses(shell: Shell, owner: str, ids: list[str]) -> list[dict[str, Any]]:
    from broker.delegation import views

    records = shell.records
    delegations = list(filter(None, map(records.load, ids)))
    # A broker is needed only where there is something to find out.
    may_change = any(one.task.state() not in ("done", "closed") for one in delegations)
    if may_change and (records.open_ids(owner) or shell.has_unread(owner)):
        found: list[dict[str, Any]] = shell.persist(owner, "status", ids=ids)
        return found
    return [views.status(records, delegation) for delegation in delegations]


@click.command("open")
@click.argument("typed", metavar="ID", shell_complete=parent.complete_id)
@common.pass_mailbox
def open_window(mailbox: Mailbox, typed: str) -> None:
    """Switch to a delegate's window, attaching to tmux if need be."""
    import asyncio

    from broker.placements import tmux

    delegation = Shell(mailbox).find(typed)
    if delegation.pool:
        where = f"the node {delegation.node}" if delegation.node else "no node yet"
        raise Refused(f"{delegation.name} is on {where}. Its worker there prints the id to open.")
    place = delegation.place
    if not (
        place
        and place.socket
        and tmux.our_pane(place, delegation.id, asyncio.run(tmux.panes(place)))
    ):
        raise Refused(
            f"{delegation.name} has no window. `mailbus wait {delegation.id[:8]}` prints its "
            "result, and `mailbus resume` reopens it."
        )
    command, env = tmux.go_to(place, os.environ)
    os.execve(command[0], command, env)
