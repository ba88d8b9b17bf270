"""A git worktree of its own for a delegate."""

import os
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from broker.background import run_program
from broker.caller import Caller
from mailbus import files
from mailbus.errors import Refused

_MAX_LINES = 40


@dataclass
class Worktree:
    path: str
    branch: str
    base: str
    repository: str


async def plan(branch: str, path: str, caller: Caller) -> tuple[Worktree, str]:
    """Check that one can be made. Returns it, and the caller's folder's counterpart in it."""
    if not caller.which("git"):
        raise Refused("--worktree needs git, which is not on PATH.")
    try:
        found = await _git(caller.cwd, caller.env, "rev-parse", "--show-toplevel", "HEAD")
    except Refused:
        raise Refused(f"--worktree needs a git checkout with a commit in {caller.cwd}.") from None
    repository, _, base = found.rpartition("\n")
    try:
        if branch.startswith("-") or "\0" in branch:
            raise Refused
        await _git(repository, caller.env, "check-ref-format", f"refs/heads/{branch}")
    except Refused:
        raise Refused(f"{branch!r:.80} cannot be a git branch's name.") from None
    if await _git(repository, caller.env, "branch", "--list", branch):
        raise Refused(f"The branch {branch} exists already. --worktree needs a new one.")
    inside = os.path.relpath(os.path.realpath(caller.cwd), repository)
    return Worktree(path, branch, base, repository), os.path.normpath(f"{path}/{inside}")


async def create(tree: Worktree, env: Mapping[str, str]) -> None:
    files.make_folder(os.path.dirname(tree.path))
    await _git(tree.repository, env, "worktree", "add", "-b", tree.branch, tree.path, tree.base)


async def restore(tree: Worktree, env: Mapping[str, str]) -> Worktree:
    """Make it ready for a further task, and return it as it then stands."""
    if not os.path.isdir(tree.path):
        await create(tree, env)
    return tree


async def discard(tree: Worktree) -> None:
    """Undo `create`, however far that got. No delegate has worked there."""
    await remove_if_untouched(tree)


async def changes(tree: Worktree) -> str:
    """Its commits and uncommitted files, as lines. Raises Refused if git cannot tell."""
    commits = await _git(tree.path, None, "log", "--format=commit %h %s", f"{tree.base}..HEAD")
    changed = await _git(tree.path, None, "diff", "--name-status", tree.base)
    new = await _git(tree.path, None, "ls-files", "--others", "--exclude-standard")
    lines = [*commits.splitlines(), *changed.splitlines(), *(f"?\t{n}" for n in new.splitlines())]
    more = [f"and {len(lines) - _MAX_LINES} more"] if len(lines) > _MAX_LINES else []
    return "\n".join(lines[:_MAX_LINES] + more)


async def is_untouched(tree: Worktree) -> bool:
    """Whether it has no change at all, not even to an ignored file. In doubt it has."""
    if not os.path.isdir(tree.path):
        return True
    try:
        status = await _git(tree.path, None, "status", "--porcelain", "--ignored")
        return not status and not await changes(tree)
    except Refused:
        return False


async def remove_if_untouched(tree: Worktree) -> bool:
    if not await is_untouched(tree):
        return False
    try:
        if os.path.isdir(tree.path):
            await _git(tree.repository, None, "worktree", "remove", tree.path)
    except Refused:
        return False
    with suppress(Refused):  # The branch stays if it has moved.
        await _git(
            tree.repository, None, "update-ref", "-d", f"refs/heads/{tree.branch}", tree.base
        )
    return True


async def _git(cwd: str, env: Mapping[str, str] | None, *args: str) -> str:
    # Set inside a git hook, these would point every command at that repository.
    elsewhere = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
    env = {name: value for name, value in (env or os.environ).items() if name not in elsewhere}
    try:
        done = await run_program(["git", *args], cwd=cwd, env=env, timeout=300)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Refused(f"git {args[0]} could not be run: {error}") from None
    if done.returncode:
        raise Refused(f"git {args[0]} failed: {done.stderr.strip()}")
    return done.stdout.rstrip("\n")
