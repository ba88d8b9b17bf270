"""Delegations on disk. They hold no task text: that is in the mail.

.mailbus/delegations/<id>/record.json     written by the parent's broker
                          activity.json   written by the delegate's
                          prompt.md
.mailbus/parents/<address>/all/<ms>-<id>  empty files, so that no listing reads a record
                           open/<id>
"""

import os
import time
from dataclasses import asdict, dataclass, field

from broker.delegation.model import Activity, Delegation, Place, Task
from broker.workspace.worktree import Worktree
from mailbus import files, ids
from mailbus.addressing import MIN_PREFIX
from mailbus.errors import Refused
from mailbus.relay.offers import Offers
from mailbus.store import Store

RECENT = 20


@dataclass
class Report:
    """What a delegate says of itself."""

    activity: Activity = "starting"
    since: float = field(default_factory=time.time)
    session_file: str | None = None
    taken_over: bool = False
    exiting: bool = False


class Records:
    def __init__(self, store: Store) -> None:
        self._store = store

    def path(self, delegation_id: str, *name: str) -> str:
        return self._store.own("delegations", delegation_id, *name)

    def load(self, delegation_id: str) -> Delegation | None:
        if not ids.is_uuid(delegation_id):
            return None
        if (fields := files.read_record(self.path(delegation_id, "record.json"))) is None:
            return None
        fields["tasks"] = [Task(**task) for task in fields["tasks"]]
        fields["place"] = fields["place"] and Place(**fields["place"])
        fields["worktree"] = fields["worktree"] and Worktree(**fields["worktree"])
        return Delegation(**fields)

    def save(self, delegation: Delegation) -> None:
        """The marks go first and last, so that after a crash there is one too many at worst."""
        open_mark, all_mark = self._marks(delegation)
        for mark in (all_mark, open_mark) if delegation.is_open else (all_mark,):
            if not os.path.exists(mark):
                files.make_folder(os.path.dirname(mark))
                os.close(files.create(mark))
                files.sync_path(os.path.dirname(mark))
        files.write_record(self.path(delegation.id, "record.json"), asdict(delegation))
        if not delegation.is_open:
            files.remove(open_mark)

    def remove(self, delegation: Delegation) -> None:
        import shutil

        shutil.rmtree(self.path(delegation.id), ignore_errors=True)
        Offers(self._store).remove(delegation.id)
        for mark in self._marks(delegation):
            files.remove(mark)

    def report_of(self, delegation_id: str) -> Report | None:
        try:
            fields = files.read_record(self.path(delegation_id, "activity.json"))
        except Refused:
            return None  # It is not synced, so a power cut can leave it empty.
        return Report(**fields) if fields else None

    def save_report(self, delegation_id: str, report: Report) -> None:
        files.write_record(self.path(delegation_id, "activity.json"), asdict(report), durable=False)

    def parents(self) -> list[str]:
        return sorted(files.names_in(self._store.own("parents")))

    def open_ids(self, parent: str) -> list[str]:
        return files.names_in(self._store.own("parents", parent, "open"))

    def ids_of(self, parent: str) -> list[str]:
        """Oldest first."""
        marks = files.names_in(self._store.own("parents", parent, "all"))
        return [mark.partition("-")[2] for mark in sorted(marks)]

    def current_ids(self, parent: str) -> list[str]:
        """The open ones and the latest few, oldest first."""
        every, still_open = self.ids_of(parent), set(self.open_ids(parent))
        return [one for one in every[:-RECENT] if one in still_open] + every[-RECENT:]

    def find(self, typed: str, parent: str) -> Delegation:
        """By its id, by the first 8 or more characters of that, or by a current one's name."""
        typed = typed.strip()
        if exact := self.load(typed.lower()):
            return exact
        current = filter(None, map(self.load, self.current_ids(parent)))
        matches = [one for one in current if one.name == typed]
        if not matches and len(typed) >= MIN_PREFIX:
            every = files.names_in(self._store.own("delegations"))
            prefixed = (one for one in every if one.startswith(typed.lower()))
            matches = list(filter(None, map(self.load, prefixed)))
        if len(matches) == 1:
            return matches[0]
        if matches:
            choices = " or ".join(one.id for one in matches)
            raise Refused(f"{typed!r} could be {choices}. Use the id.")
        raise UnknownDelegation(f"There is no delegation {typed!r:.80}.")

    def _marks(self, delegation: Delegation) -> tuple[str, str]:
        folder = self._store.own("parents", delegation.parent)
        stamp = f"{int(delegation.created_at * 1000):015d}"
        return f"{folder}/open/{delegation.id}", f"{folder}/all/{stamp}-{delegation.id}"


class UnknownDelegation(Refused):
    pass
