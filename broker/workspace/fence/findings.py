"""What a run that has ended leaves for the command, as far as the disk and git can tell."""

from typing import NamedTuple

from broker.workspace.fence import authorship
from broker.workspace.fence.changes import Changes
from broker.workspace.fence.schedule import Baseline, Postponed
from broker.workspace.git import Git


class Findings(NamedTuple):
    changed: dict[str, tuple[int, int]]
    edited: set[str]  # These count whenever they changed.
    taken_up: list[Postponed]  # Their files are among `edited`.
    to_postpone: Postponed | None = None  # Set while git is in the middle of an operation.


def gather(
    changes: Changes, git: Git, baseline: Baseline, by_tool: set[str], postponed: list[Postponed]
) -> Findings:
    """This blocks."""
    changed = changes.since(baseline.since)
    if not (changed or by_tool or postponed):
        return Findings({}, set(), [])
    if authorship.is_mid_operation(git):
        # A rebase takes the run's commits away for a while, and their new files with them.
        committed = sorted(authorship.committed(git, baseline))
        written = sorted(by_tool | authorship.unstaged(git))
        return Findings(changed, by_tool, [], Postponed(baseline, committed, written))

    edited = set(changes.usable(sorted(by_tool)))
    own = authorship.edits(git, baseline, edited.union(changed), by_tool)
    edited &= own
    for old in postponed:
        edited |= authorship.edits(git, old.baseline, changes.usable(old.paths), set(old.written))
    return Findings({path: changed[path] for path in own.intersection(changed)}, edited, postponed)
