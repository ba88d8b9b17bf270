"""Making a worktree, and undoing that from any point.

The record PATH.making lies beside the folder for as long as it is half made.
"""

import asyncio
import logging
import os
import shutil
import subprocess
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass

from broker.workspace.git import PATIENCE, Git, environment
from broker.workspace.tree import Worktree
from broker.workspace.worktree.registry import (
    delete_branch,
    history,
    unregister,
)
from mailbus import files, system, text
from mailbus.errors import Refused
from mailbus.processes import kill_group, process_exit
from mailbus.records import RecordKind, typed


@dataclass
class _Making:
    is_branch_new: bool
    git: tuple[int, str | None] | None = None  # It leads the process group that runs the hooks.


_MAKING = RecordKind("record of a half-made worktree", typed(_Making))


async def make(tree: Worktree, env: Mapping[str, str], *, is_branch_new: bool) -> None:
    if os.path.isdir(tree.path) and os.listdir(tree.path):
        raise Refused(f"{tree.path} exists already.")
    repository = Git(tree.repository, env)
    _MAKING.write(f"{tree.path}.making", asdict(_Making(is_branch_new)))
    try:
        if is_branch_new:
            # The empty value refuses a branch that exists, and the reflog shows this one as ours.
            new = ("--create-reflog", "-m", tree.mark, tree.ref, tree.base, "")
            branching = asyncio.ensure_future(asyncio.to_thread(repository.run, "update-ref", *new))
            try:
                await asyncio.shield(branching)
            finally:
                await asyncio.wait([branching])  # Or it could come after its own undoing.
        await _check_out(tree, env, is_branch_new)
        os.utime(f"{tree.path}/.git")  # By this time, `discard` tells a hook's files from work.
    except BaseException:
        await undo_making(tree, repository)
        raise
    files.remove(f"{tree.path}.making")
    files.sync_path(os.path.dirname(tree.path))  # A record that came back would undo real work.


async def undo_making(tree: Worktree, repository: Git) -> None:
    if making := _MAKING.read(f"{tree.path}.making", logging.warning):
        if making.git and system.is_running(*making.git):  # It has outlived a broker.
            kill_group(making.git[0])
            await process_exit(*making.git)
        await asyncio.to_thread(tear_down, tree, repository, is_branch_new=making.is_branch_new)
        files.remove(f"{tree.path}.making")


def tear_down(tree: Worktree, repository: Git, *, is_branch_new: bool) -> None:
    shutil.rmtree(tree.path, ignore_errors=True)
    unregister(tree, repository)
    if is_branch_new and history(tree, repository)[-1:] == [tree.mark]:
        delete_branch(tree, repository)


async def _check_out(tree: Worktree, env: Mapping[str, str], is_branch_new: bool) -> None:
    # The worktree's reflog is the only trace of a commit that a delegate has moved away from.
    command = ["git", "-c", "core.logAllRefUpdates=true", "worktree", "add", "--quiet"]
    # A file, where a pipe would be held open by any child that a hook leaves behind.
    with tempfile.TemporaryFile(dir=os.path.dirname(tree.path)) as output:
        git = subprocess.Popen(
            [*command, tree.path, tree.branch],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            cwd=tree.repository,
            env=environment(env),
            start_new_session=True,
        )
        try:
            making = _Making(is_branch_new, (git.pid, system.start_time(git.pid)))
            _MAKING.write(f"{tree.path}.making", asdict(making), durable=False)
            with suppress(TimeoutError):
                await asyncio.wait_for(process_exit(git.pid), PATIENCE)
        finally:
            if (code := git.poll()) != 0:
                kill_group(git.pid)
                git.wait()
        if code != 0:
            output.seek(0)
            said = text.one_line(output.read(1 << 16).decode(errors="replace"), 500)
            outcome = f"did not end in {text.duration(PATIENCE)}" if code is None else "failed"
            raise Refused(f"git worktree add, or its post-checkout hook, {outcome}. {said}".strip())
