"""`prune`."""

import asyncio
import time

import click

from broker.delegation.model import Delegation
from broker.delegation.records import Records
from broker.workspace import worktree
from mailbus import prune as mail
from mailbus import system
from mailbus.cli import common
from mailbus.holds import Holds
from mailbus.mailbox import Mailbox

_DAY = 86400


@click.command()
@click.option(
    "--older-than",
    "days",
    type=common.Duration("days"),
    default=30,
    metavar="DAYS",
    help="[default: 30]",
)
@click.option("--dry-run", is_flag=True, help="List what would go, and remove nothing.")
@common.json_option
@common.pass_mailbox
def prune(mailbox: Mailbox, days: float, dry_run: bool, as_json: bool) -> None:
    """Remove old read mail, closed addresses and finished delegations.

    It never removes unread mail, an unanswered request, an open delegation, or a worktree
    that has changes.
    """
    store, records = mailbox.store, Records(mailbox.store)
    every = (one for parent in records.parents() for one in records.ids_of(parent))
    delegations = list(filter(None, map(records.load, every)))
    old = [one for one in delegations if _is_over(one, time.time() - days * _DAY, dry_run)]
    keep = {one.id for one in delegations} - {one.id for one in old}
    ended = {task.request_id for one in old for task in one.tasks}
    paths = list(mail.prune(store, days * _DAY, dry_run=dry_run, keep=keep, ended=ended))
    for delegation in old:
        paths.append(records.path(delegation.id))
        if not dry_run:
            for task in delegation.tasks:
                Holds(store, delegation.parent).forget(task.request_id)
            records.remove(delegation)
    if as_json:
        common.write_json({"path": path, "removed": not dry_run} for path in paths)
    elif dry_run:
        common.write_text("\n".join(paths))
    common.remark(f"{'Would remove' if dry_run else 'Removed'} {len(paths)} files and folders.")


def _is_over(delegation: Delegation, cutoff: float, dry_run: bool) -> bool:
    place, tree = delegation.place, delegation.worktree
    if delegation.is_open or (delegation.task.ended_at or cutoff) >= cutoff:
        return False
    if place and system.is_running(place.pid, place.started):
        return False
    step = worktree.is_untouched if dry_run else worktree.remove_if_untouched
    return tree is None or asyncio.run(step(tree))
