"""The entry and the branch that a repository keeps for a delegate's worktree."""

import os
from contextlib import suppress

from broker.workspace.git import Git
from broker.workspace.tree import Worktree


def registered(repository: Git) -> dict[str, list[str]]:
    """What git says of each of its worktrees, by path."""
    entries = repository.run("worktree", "list", "--porcelain").split("\n\n")
    return {
        os.path.realpath(first.removeprefix("worktree ")): rest
        for first, *rest in (entry.split("\n") for entry in entries)
    }


def unregister(tree: Worktree, repository: Git) -> None:
    """For a folder that is gone. `worktree prune` would drop other worktrees' entries too."""
    with suppress(OSError):
        os.rmdir(tree.path)
    if os.path.realpath(tree.path) in registered(repository):
        # Forced twice, as git locks a worktree while it makes it.
        repository.run("worktree", "remove", "--force", "--force", tree.path)


def delete_branch(tree: Worktree, repository: Git) -> None:
    """It stays if it has left the base, or if someone has it checked out."""
    if repository.commit(tree.ref) == tree.base and not any(
        f"branch {tree.ref}" in entry for entry in registered(repository).values()
    ):
        repository.run("update-ref", "-d", tree.ref, tree.base)


def history(tree: Worktree, repository: Git) -> list[str]:
    """The messages in its branch's reflog, the newest first."""
    return [move.message for move in repository.reflog(tree.ref)]
