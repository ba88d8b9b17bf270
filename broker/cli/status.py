"""`status` and `open`."""

import os

import click
import msgspec

from broker.api.shell import Shell
from broker.cli import shell as parent
from broker.delegation.protocol import Status
from mailbus.cli import common
from mailbus.errors import Refused
from mailbus.mailbox import Mailbox


@click.command()
@click.argument("typed", metavar="[ID]", required=False, shell_complete=parent.complete_id)
@click.option(
    "--all", "everything", is_flag=True, help="Every session's and checkout's, old ones too."
)
@click.option("--watch", is_flag=True, help="Keep a live table of the whole team on screen.")
@common.json_option
@common.pass_mailbox
def status(
    mailbox: Mailbox, typed: str | None, everything: bool, watch: bool, as_json: bool
) -> None:
    """Show who works, who is stuck and who needs you.

    With no ID it shows your unfinished delegations and your latest 20, in this checkout.
    """
    shell = Shell(mailbox)
    only = shell.find(typed) if typed else None

    def gather() -> list[Status]:
        records = shell.records
        if only:
            return shell.statuses(only.parent, list(records.load_all([only.id])))
        if everything:
            listed = {owner: list(records.of_parent(owner)) for owner in records.parents()}
        elif watch:
            listed = {owner: records.current(owner) for owner in records.parents()}
        else:
            listed = {shell.address: records.current(shell.address, shell.checkout)}
        found = [one for owner, its in listed.items() for one in shell.statuses(owner, its)]
        return sorted(found, key=lambda one: one.sent_at)

    if as_json and not watch:
        common.write_json(msgspec.to_builtins(gather()))
        return
    from broker.cli import board

    if watch:
        board.watch(gather, as_json)
    elif statuses := gather():
        board.print_once(statuses)
    else:
        hint = "" if everything else " `mailbus status --all` shows every session's and checkout's."
        common.remark(f"There are no delegations{'' if everything else ' here'}.{hint}")


@click.command("open")
@click.argument("typed", metavar="ID", shell_complete=parent.complete_id)
@common.pass_mailbox
def open_window(mailbox: Mailbox, typed: str) -> None:
    """Switch to a delegate's window, attaching to tmux if need be."""
    import asyncio

    from broker.placements.place import Window
    from broker.placements.window import WindowPlacement

    delegation = Shell(mailbox).find(typed)
    if delegation.pool:
        where = f"the node {delegation.node}" if delegation.node else "no node yet"
        raise Refused(f"{delegation.name} is on {where}. Its worker there prints the id to open.")
    place = delegation.place
    focus = isinstance(place, Window) and asyncio.run(WindowPlacement().focus(place, os.environ))
    if not focus:
        raise Refused(
            f"{delegation.name} has no window. `mailbus wait {delegation.id[:8]}` prints its "
            "result, and `mailbus resume` reopens it."
        )
    os.execve(focus.args[0], focus.args, focus.env)
