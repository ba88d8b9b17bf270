"""`status` and `open`."""

import os

import click
import msgspec

from broker.api.shell import LAUNCH_PATIENCE, Shell
from broker.cli import shell as parent
from broker.delegation import naming, protocol
from broker.delegation.model import Delegation
from broker.delegation.protocol import Status
from broker.placements.place import Focus, Window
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
    """Switch to a delegate's window, attaching to tmux if need be.

    One that is headless, or whose window has closed, goes on with its conversation in a new one.
    """
    shell = Shell(mailbox)
    delegation = shell.find(typed)
    if delegation.pool:
        where = f"the node {delegation.node}" if delegation.node else "no node yet"
        raise Refused(f"{delegation.name} is on {where}. Its worker there prints the id to open.")
    is_there = naming.has_process(delegation) or not delegation.has_session
    if not (focus := _way_to(delegation) if is_there else None):
        asked, caller = protocol.Open(delegation.id), parent.caller()
        shell.ask(delegation.parent, protocol.OPEN, asked, patience=LAUNCH_PATIENCE, caller=caller)
        focus = _way_to(shell.find(delegation.id))
    if not focus:
        raise Refused(
            f"tmux does not show a window for {delegation.name}. "
            f"`mailbus status {delegation.id[:8]}` says how it stands."
        )
    if not (os.isatty(0) or os.environ.get("TMUX")):
        common.remark(f"{delegation.name} has a window. Run this in a terminal to go there.")
        return
    os.execve(focus.args[0], focus.args, focus.env)


def _way_to(delegation: Delegation) -> Focus | None:
    import asyncio

    from broker.placements.window import WindowPlacement

    if not isinstance(delegation.place, Window):
        return None
    return asyncio.run(WindowPlacement().focus(delegation.place, os.environ))
