"""Finding a delegate's work again after its worktree, and perhaps its branch, has gone.

git forgets a deleted branch, so the record PATH.work says where the work was last seen.
"""

import os
import shlex
from dataclasses import asdict, dataclass

from broker.workspace.git import Git
from broker.workspace.tree import Worktree
from broker.workspace.worktree.registry import history, registered
from broker.workspace.worktree.survey import Survey
from mailbus import files
from mailbus.errors import Refused
from mailbus.records import RecordKind, typed

_BLOBS_TO_KEEP = 20


@dataclass
class Work:
    """What a worktree held when it was last looked at."""

    base: str
    tip: str  # The base, if nothing was committed.
    branch: str | None  # The one that the tip was on.
    blobs: list[str]  # The contents of some uncommitted files, to know them by once committed.


_WORK = RecordKind("record of a worktree's work", typed(Work))


def note_work(tree: Worktree, git: Git, found: Survey) -> None:
    paths = [path for path in found.uncommitted if os.path.isfile(f"{git.top}/{path}")]
    blobs = list(git.blobs(paths[:_BLOBS_TO_KEEP]).values())
    if found.head != tree.base:
        work = Work(tree.base, found.head, found.head_branch, blobs)
    else:
        work = Work(tree.base, found.branch_tip or tree.base, tree.branch, blobs)
    if work.tip != tree.base or found.uncommitted:
        _WORK.write(f"{tree.path}.work", asdict(work))
    else:
        forget_work(tree)


def forget_work(tree: Worktree) -> None:
    """For when there is none, or its delegation can no longer be resumed."""
    files.remove(f"{tree.path}.work")


def known_work(tree: Worktree) -> Work | None:
    work = _WORK.read(f"{tree.path}.work")
    return work if work and work.base == tree.base else None  # A new base includes the old work.


def where_to_go_on(tree: Worktree, repository: Git) -> tuple[str | None, str]:
    """The commit to make the branch at, or None if the branch stands ready, and the new base."""
    work, tip = known_work(tree), repository.commit(tree.ref)
    if tip:
        _check_branch(tree, repository, tip, work)
        return None, tree.base
    head = repository.commit("HEAD")
    if not work:
        # HEAD has whatever may have been committed there and merged since the last look.
        start = head if head and _is_ancestor(repository, tree.base, head) else tree.base
        return start, start
    if head and _holds(repository, head, work):
        return head, head
    if work.tip != work.base and repository.commit(work.tip):
        return work.tip, tree.base
    raise Refused(
        f"The worktree and the branch {tree.branch} are gone, and their work is not in the HEAD of "
        f"{tree.repository}. Check out a branch that has it and resume again, or delegate anew."
    )


def _check_branch(tree: Worktree, repository: Git, tip: str, work: Work | None) -> None:
    """Refuse a branch that the delegate cannot go on from."""
    for path, entry in registered(repository).items():
        if f"branch {tree.ref}" in entry and path != os.path.realpath(tree.path):
            raise Refused(f"The branch {tree.branch} is checked out in {path}. Leave it first.")
    if work and _holds(repository, tip, work):
        return
    # The second is how git words it, for a branch that an earlier mailbus made.
    ours = (tree.mark, f"branch: Created from {tree.base}")
    if (entries := history(tree, repository)) and entries[-1] not in ours:
        raise Refused(
            f"The worktree is gone, and the name {tree.branch} now belongs to another branch. "
            "Rename that one and resume again, or delegate anew."
        )
    if not work or (work.branch == tree.branch and tip != tree.base):
        return  # Someone has amended or rebased the work on its own branch.
    if work.tip == work.base:
        raise Refused("The worktree was removed with its work uncommitted. Delegate anew.")
    raise Refused(
        f"The worktree is gone, and its work is at {work.tip[:10]}, not on its branch. To go on, "
        f"run `git branch -f {shlex.quote(tree.branch)} {work.tip[:10]}` and resume again."
    )


def _holds(repository: Git, commit: str, work: Work) -> bool:
    """Whether a commit has the work in it, by any kind of merge."""
    if work.tip == work.base:
        wanted = [f"--find-object={blob}" for blob in work.blobs]
        since = f"{work.base}..{commit}"
        return bool(wanted and repository.run("log", "-1", "--format=%H", *wanted, since, "--"))
    if not repository.commit(work.tip):
        return False
    if _is_ancestor(repository, work.tip, commit):
        return True
    try:  # After a squash, merging the work again changes nothing.
        merged = repository.run("merge-tree", "--write-tree", commit, work.tip)
    except Refused:
        return False
    return merged == repository.run("rev-parse", f"{commit}^{{tree}}")


def _is_ancestor(repository: Git, older: str, newer: str) -> bool:
    return not repository.commits("--max-count=1", older, f"^{newer}")
