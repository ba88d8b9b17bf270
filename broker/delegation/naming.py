"""From what a person or a model typed to a delegation."""

import os
from collections.abc import Mapping

from broker.delegation.model import Delegation, Task
from broker.delegation.records import Records
from broker.placements.place import Process, Window
from mailbus import system
from mailbus.addressing import MIN_PREFIX
from mailbus.errors import Refused


class UnknownDelegation(Refused):
    def __init__(self, typed: str) -> None:
        super().__init__(f"There is no delegation {typed!r:.80}.")


def find(
    records: Records, typed: str, parent: str, checkout: str | None, *, to_change: bool = False
) -> Delegation:
    """By its id or the start of that, anywhere. Or by name, among the parent's current ones.

    A repeated name means the latest, unless a wrong guess would end or change work that matters.
    """
    typed = typed.strip()
    for exact in records.load_all([typed.lower()]):
        return exact
    if named := [one for one in records.current(parent, checkout) if one.name == typed]:
        at_stake = [one for one in named if to_change and _is_live_or_unmerged(one)]
        if len(at_stake) < 2:
            return named[-1]
        matches = at_stake
    else:
        every = records.every_id() if len(typed) >= MIN_PREFIX else []
        matches = list(records.load_all(one for one in every if one.startswith(typed.lower())))
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise Refused(f"{typed!r} could be {' or '.join(one.id for one in matches)}. Use the id.")
    raise UnknownDelegation(typed)


def find_task(
    records: Records, typed: str, parent: str, checkout: str | None
) -> tuple[Delegation, Task]:
    """A delegation's latest task, or with `#N` after its name or id, its Nth."""
    name, _, number = typed.strip().rpartition("#")
    if not (name and number.isdecimal() and len(number) < 9):
        return (found := find(records, typed, parent, checkout)), found.task
    found = find(records, name, parent, checkout)
    if not 1 <= int(number) <= len(found.tasks):
        raise Refused(f"{found.name} has no task {number}. It has had {len(found.tasks)}.")
    return found, found.tasks[int(number) - 1]


def name_of(delegation: Delegation, task: Task) -> str:
    """What `find_task` knows it by."""
    number = f"#{delegation.tasks.index(task) + 1}" if task != delegation.task else ""
    return delegation.id[:8] + number


def check_may_delegate(records: Records, address: str, env: Mapping[str, str]) -> None:
    if records.exists(address) or records.exists(env.get("MAILBUS_ADDRESS", "")):
        raise Refused("A delegate cannot delegate. Do the work here, or ask the parent.")


def has_process(delegation: Delegation) -> bool:
    place = delegation.place
    return isinstance(place, Window | Process) and system.is_running(place.pid, place.started)


def _is_live_or_unmerged(delegation: Delegation) -> bool:
    tree = delegation.worktree
    return bool(
        delegation.unfinished or has_process(delegation) or (tree and os.path.isdir(tree.path))
    )
