"""What a delegate has done in its worktree, wherever it left HEAD."""

import os
import shutil
import tempfile
from dataclasses import dataclass

from broker.workspace.git import Git
from mailbus import text
from mailbus.errors import Refused

_MAX_LINES = 40
_UNCOMMITTED = " (uncommitted)"
_SUBMODULE_MODE = "160000"


@dataclass
class Survey:
    head: str
    head_branch: str | None
    branch_tip: str | None  # Of the worktree's own branch, unless that is deleted.
    commits: list[str]  # Lines, as are the next two.
    committed: list[str]
    stashes: list[str]
    uncommitted: dict[str, str]  # A letter for each path, as in `git diff --name-status`.

    def lines(self, branch: str) -> list[str]:
        uncommitted = [_file_line(*one) + _UNCOMMITTED for one in self.uncommitted.items()]
        lines = [*self.commits, *self.committed, *self.stashes, *uncommitted]
        if lines and self.head_branch != branch:
            place = f"on the branch {self.head_branch}" if self.head_branch else "detached"
            lines.insert(0, f"HEAD is {place}, at {self.head[:10]}")
        if not (rest := lines[_MAX_LINES:]):
            return lines
        more = f"and {len(rest)} more"
        if hidden := min(len(rest), len(self.stashes) + len(uncommitted)):
            more += f" ({hidden} uncommitted)"
        return [*lines[:_MAX_LINES], more]


def survey(git: Git, branch: str, base: str) -> Survey:
    """This blocks. Raises Refused if git cannot tell."""
    # Without this check, git would answer for any checkout further up.
    if not git.is_checkout:
        raise Refused(f"The worktree {git.top} has been removed.")
    if not (head := git.commit("HEAD")):
        raise Refused(f"The worktree {git.top} is on a branch that has no commit.")
    head_branch = git.run("symbolic-ref", "-q", "HEAD", fine=(0, 1)).removeprefix("refs/heads/")
    branch_tip = git.commit(f"refs/heads/{branch}")
    moves = git.reflog("HEAD")
    visited = {base, *(move.commit for move in moves)}
    elsewhere = {move.commit for move in moves if move.made_its_commit} | {branch_tip or base}
    changed = git.fields("diff-tree", "-r", "--name-status", "--ignore-submodules=none", base, head)
    return Survey(
        head,
        head_branch or None,
        branch_tip,
        _commit_lines(git, base, head, elsewhere),
        list(map(_file_line, changed[1::2], changed[::2])),
        _stash_lines(git, {branch, head_branch or "(no branch)"}, visited),
        _uncommitted(git),
    )


def has_other_files(git: Git) -> bool:
    """Whether it has files that are no change to the work: ignored ones, or a submodule's."""
    return bool(git.status("--ignored") or _filled_submodules(git))


def _commit_lines(git: Git, base: str, head: str, elsewhere: set[str]) -> list[str]:
    def log(*tips: str) -> list[list[str]]:
        entries = git.fields("log", "--ignore-missing", "--format=%h %at %s", *tips, "--")
        return [entry.split(" ", 2) for entry in entries]

    here = log(head, f"^{base}")
    lines = [f"commit {name} {text.one_line(subject)}" for name, _, subject in here]
    # An amended or rebased commit keeps its time and subject, and is listed once.
    listed = {(time, subject) for _, time, subject in here}
    for name, time, subject in log(*elsewhere, f"^{base}", f"^{head}"):
        if (time, subject) not in listed:
            listed.add((time, subject))
            lines.append(f"commit {name} {text.one_line(subject)} (not under HEAD)")
    return lines


def _stash_lines(git: Git, branches: set[str], visited: set[str]) -> list[str]:
    """All worktrees share one stash, so ours are known by their branch and their parent."""
    openings = tuple(f"{word} {name}: " for name in branches for word in ("WIP on", "On"))
    return [
        f"stash {stash.commit[:10]} {text.one_line(stash.message)}{_UNCOMMITTED}"
        for stash in git.reflog("refs/stash")
        if stash.message.startswith(openings) and git.commit(f"{stash.commit}^") in visited
    ]


def _uncommitted(git: Git) -> dict[str, str]:
    status = _status_of_every_file(git)
    found = {path: letters.strip()[0] for path, letters in status.items()}
    # git does not look in the folder of a submodule that was never checked out.
    strays = [one for one in _filled_submodules(git) if not os.path.exists(f"{git.top}/{one}/.git")]
    return found | {f"{path}/": "?" for path in strays}


def _status_of_every_file(git: Git) -> dict[str, str]:
    if not (unwatched := git.unwatched()):
        return git.status("--ignore-submodules=none")
    # A copy of the index is told to watch them, but for those that a sparse checkout leaves out.
    present = [path for path in unwatched if os.path.lexists(f"{git.top}/{path}")]
    with tempfile.TemporaryDirectory() as scratch:
        copy = git.with_index(shutil.copy2(f"{git.own_folder}/index", scratch))
        for option, paths in (("assume-unchanged", unwatched), ("skip-worktree", present)):
            listed = "".join(f"{path}\0" for path in paths)
            copy.fields("update-index", f"--no-{option}", "--stdin", input=listed)
        return copy.status("--ignore-submodules=none")


def _filled_submodules(git: Git) -> list[str]:
    entries = git.fields("ls-files", "--stage")
    paths = [entry.partition("\t")[2] for entry in entries if entry.startswith(_SUBMODULE_MODE)]
    return [p for p in paths if os.path.isdir(f"{git.top}/{p}") and os.listdir(f"{git.top}/{p}")]


def _file_line(path: str, letter: str) -> str:
    return f"{letter}\t{path if path.isprintable() else ascii(path)}"
