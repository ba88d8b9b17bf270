"""What is known of a delegation. These are frozen, and only `machine` makes one from another."""

import os
from typing import Any, Literal

from msgspec import Struct

from broker.placements.place import Place, Remote
from broker.power import Power
from broker.workspace.tree import Worktree
from mailbus.relay.names import pool_node

State = Literal["queued", "running", "done", "closed-without-result", "closed", "unknown"]
Activity = Literal["starting", "working", "idle", "waiting-for-person"]
ResultStatus = Literal["done", "stopped", "failed"]


class Limits(Struct, frozen=True):
    """What whoever gave a task allowed its launch. It binds whoever carries that out."""

    trusted_by: str | None = None  # The host whose user trusts the delegate's folder.
    parent_only: bool = False  # The parent's session has limits that only it can apply again.

    def __and__(self, other: "Limits") -> "Limits":
        """The narrower of each."""
        return Limits(
            self.trusted_by if self.trusted_by == other.trusted_by else None,
            self.parent_only or other.parent_only,
        )


class Attempt(Struct, frozen=True):
    """One try at a task."""

    place: Place
    began_at: float
    model: str | None = None
    due: float | None = None  # Its deadline, on the monotonic clock, which nobody can set back.
    joined: bool = False  # It was given to a delegate that was running already.
    ended_at: float | None = None


class Ending(Struct, frozen=True):
    """How a task came out. With no status, its delegate went without giving a result."""

    at: float
    status: ResultStatus | None = None
    envelope: str | None = None  # The reply. A failure that mailbus itself declares has none.
    note: str = ""  # Why there is no reply, or the last lines of the delegate's screen.


class Task(Struct, frozen=True):
    """One request to a delegate, with one outcome. Its text is in the mail."""

    request_id: str
    sent_at: float
    announce: bool  # A session asked, and its conversation is to be told.
    limits: Limits = Limits()
    notices: tuple[str, ...] = ()  # For the person, on how it was launched.
    attempts: tuple[Attempt, ...] = ()
    ending: Ending | None = None
    closed_at: float | None = None
    told: str = ""  # The `news` that its parent has had.
    seen: str = ""  # The `news` that anyone has had.

    @property
    def state(self) -> State:
        if self.closed_at is not None:
            return "closed"
        if self.ending:
            return "done" if self.ending.status else "closed-without-result"
        return "running" if self.attempts and self.attempts[-1].ended_at is None else "queued"

    @property
    def has_ended(self) -> bool:
        return self.state not in ("queued", "running")

    @property
    def ended_at(self) -> float | None:
        return self.ending.at if self.ending else self.closed_at

    @property
    def status(self) -> ResultStatus | None:
        return self.ending.status if self.ending else None

    @property
    def is_withdrawn(self) -> bool:
        """Whether its delegate must not begin it any more."""
        return self.state in ("done", "closed")

    @property
    def news(self) -> str:
        """The key of what there is to tell about it, or nothing."""
        if self.status:
            return f"result/{self.request_id}"
        return f"gone/{self.request_id}" if self.state == "closed-without-result" else ""

    @property
    def is_untold(self) -> bool:
        return self.announce and self.news not in ("", self.told)

    @property
    def is_unseen(self) -> bool:
        return self.news not in ("", self.told, self.seen)


class Owner(Struct, frozen=True):
    """A process whose end closes a delegation."""

    pid: int
    started: str | None


class Source(Struct, frozen=True):
    """The agent file that a delegation was made from."""

    path: str
    is_own: bool  # It is the person's, and not a repository's.
    needs_trust: bool  # It may be launched only for as long as it is trusted.


class Delegation(Struct, frozen=True):
    """One agent, one conversation and one folder, under one parent. With no task it is a draft."""

    id: str
    parent: str
    agent: str
    name: str
    host: str
    cwd: str
    created_at: float
    checkout: str = ""  # Where it was asked for.
    scope: str = ""  # For a shell's, its checkout again: only there is it listed and counted.
    has_session: bool = True  # It holds a conversation, which further tasks can join.
    auto_exit: bool = True
    model: str | None = None
    thinking: str | None = None
    tools: tuple[str, ...] | None = None
    exclude_tools: tuple[str, ...] | None = None
    command: tuple[str, ...] | None = None
    source: Source | None = None
    host_keys: dict[str, Any] = {}
    power: Power = Power()  # What its host holds it to, at every launch.
    deadline: float | None = None
    worktree: Worktree | None = None
    pool: str | None = None
    owner: Owner | None = None

    tasks: tuple[Task, ...] = ()
    place: Place | None = None  # Until it has been cleared away, or its process has moved on.
    to_end: Literal["", "place", "everything"] = ""
    to_remove_worktree: bool = False

    @property
    def task(self) -> Task:
        """The latest, whose state is the delegation's."""
        return self.tasks[-1]

    def find_task(self, request_id: str) -> Task | None:
        return next((task for task in self.tasks if task.request_id == request_id), None)

    @property
    def queued(self) -> list[Task]:
        return [task for task in self.tasks if task.state == "queued"]

    @property
    def running(self) -> list[Task]:
        return [task for task in self.tasks if task.state == "running"]

    @property
    def unfinished(self) -> list[Task]:
        return [task for task in self.tasks if not task.has_ended]

    @property
    def node(self) -> str | None:
        """The pool's node that took it."""
        places = (attempt.place for task in self.tasks for attempt in task.attempts)
        return next((place.node for place in places if isinstance(place, Remote)), None)

    @property
    def address(self) -> str:
        return f"{self.id}@{self.node or pool_node(self.pool)}" if self.pool else self.id

    @property
    def origin(self) -> str:
        """Its folder, or with a worktree the same folder in the checkout that this came from."""
        if tree := self.worktree:
            return os.path.join(tree.repository, os.path.relpath(self.cwd, tree.path))
        return self.cwd

    @property
    def is_restricted(self) -> bool:
        return self.tools is not None or bool(self.exclude_tools)
