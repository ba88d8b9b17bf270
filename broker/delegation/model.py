"""What is known of a delegation, and the state that follows. Pure: no clock, file or process."""

from dataclasses import dataclass, field
from typing import Literal

from broker.workspace.worktree import Worktree
from mailbus.relay.names import pool_node

State = Literal["queued", "running", "done", "closed-without-result", "closed", "unknown"]
Activity = Literal["starting", "working", "idle", "waiting-for-person"]


@dataclass
class Place:
    """Where a delegate runs: a process, in a tmux pane unless `socket` is None."""

    pid: int
    started: str | None
    tmux: str | None = None
    socket: str | None = None
    window: str | None = None
    pane: str | None = None
    session: str | None = None


@dataclass
class Task:
    """One request to a delegate. Facts are only ever added, and `state` ranks them."""

    request_id: str
    sent_at: float
    announce: bool  # A session asked, and its conversation is to be told.
    launched_at: float | None = None
    ended_at: float | None = None
    status: str | None = None
    envelope: str | None = None  # The result. A task that never started has a status and none.
    vanished: bool = False
    closed: bool = False
    note: str = ""  # Why it never started, or the last lines of its screen.
    told: str = ""  # The `news` that the conversation has stored.

    def state(self, *, reachable: bool = True) -> State:
        if self.closed:
            return "closed"
        if self.status:
            return "done"
        if self.vanished:
            return "closed-without-result"
        if self.launched_at is None:
            return "queued"
        return "running" if reachable else "unknown"

    @property
    def has_ended(self) -> bool:
        return self.state() not in ("queued", "running")

    @property
    def news(self) -> str:
        """The key of what there is to tell about it, or nothing."""
        if self.status:
            return f"result/{self.request_id}"
        return f"gone/{self.request_id}" if self.vanished and not self.closed else ""

    @property
    def is_untold(self) -> bool:
        return self.announce and self.news not in ("", self.told)


@dataclass
class Limits:
    """The power of whoever gave a task."""

    trusted_by: str | None = None  # The host whose user trusts the delegate's folder.
    sandboxed: bool = False
    read_only: bool = False


@dataclass
class Delegation:
    id: str
    parent: str
    agent: str
    name: str
    host: str
    cwd: str
    created_at: float
    auto_exit: bool = True
    model: str | None = None
    thinking: str | None = None
    tools: list[str] | None = None
    exclude_tools: list[str] | None = None
    command: list[str] | None = None
    deadline: float | None = None
    worktree: Worktree | None = None
    place: Place | None = None
    tasks: list[Task] = field(default_factory=list)
    pool: str | None = None  # Then it runs on another machine, and has no place here.
    node: str | None = None  # The pool's node that took it.

    @property
    def address(self) -> str:
        return f"{self.id}@{self.node or pool_node(self.pool)}" if self.pool else self.id

    @property
    def task(self) -> Task:
        """The latest, whose state is the delegation's."""
        return self.tasks[-1]

    @property
    def is_restricted(self) -> bool:
        return self.tools is not None or bool(self.exclude_tools)

    @property
    def unfinished(self) -> list[Task]:
        return [task for task in self.tasks if not task.has_ended]

    @property
    def is_open(self) -> bool:
        """Whether its parent's broker still has work to do on it."""
        return any(not task.has_ended or task.is_untold for task in self.tasks)

    def answered_by(self, sender: str, in_reply_to: tuple[str, ...]) -> list[Task]:
        """The tasks that a reply is the result of. Both the sender and the request must match."""
        if sender != self.address:
            return []
        return [task for task in self.tasks if task.request_id in in_reply_to and not task.status]
