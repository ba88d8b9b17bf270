"""What can happen to a delegation, and the effects that can be due. `machine` relates the two."""

from typing import NamedTuple

from msgspec import Struct

from broker.delegation.model import Owner, ResultStatus, Task
from broker.placements.place import Place
from broker.workspace.tree import Worktree


class Moment(NamedTuple):
    wall: float
    monotonic: float


class Asked(Struct, frozen=True):
    """A task has been mailed to it."""

    task: Task
    at: Moment
    is_alive: bool = False  # The process of its place runs.
    worktree: Worktree | None = None  # As it stands for this task.


class Started(Struct, frozen=True):
    """A process stands ready for it, or a pool's worker has taken it."""

    place: Place
    at: Moment


class NeverStarted(Struct, frozen=True):
    """What is queued can never start."""

    note: str
    at: Moment


class Replied(Struct, frozen=True):
    """A reply has come. With no status, it is a worker's word that there will be no result."""

    sender: str
    in_reply_to: tuple[str, ...]
    status: ResultStatus | None
    envelope: str
    at: Moment
    note: str = ""
    taken_over: bool = False  # A person has made the window theirs.


class Exited(Struct, frozen=True):
    """A place's process has ended, and every reply that it sent has been seen."""

    place: Place
    screen: str
    at: Moment
    was_quitting: bool = False  # It had begun to exit by itself, with all its work done.


class Overdue(Struct, frozen=True):
    """A task's deadline is well past, and its delegate has not stopped by itself."""

    request_id: str
    note: str
    at: Moment


class Closed(Struct, frozen=True):
    at: Moment


class Ended(Struct, frozen=True):
    """An `End` has been carried out."""

    place: Place | None
    everything: bool


class Freed(Struct, frozen=True):
    """Its process has finished with it, and offers to serve another delegation."""

    place: Place


class WorktreeTidied(Struct, frozen=True):
    pass


class Shown(Struct, frozen=True):
    """An outcome has reached a reader."""

    request_id: str
    news: str
    to_parent: bool


Event = (
    Asked
    | Started
    | NeverStarted
    | Replied
    | Exited
    | Overdue
    | Closed
    | Ended
    | Freed
    | WorktreeTidied
    | Shown
)


class Start(Struct, frozen=True):
    """Find it a place, through the queue."""


class Watch(Struct, frozen=True):
    place: Place


class WatchOwner(Struct, frozen=True):
    owner: Owner


class Enforce(Struct, frozen=True):
    request_id: str
    due: float


class End(Struct, frozen=True):
    """Clear a place away. With `everything`, also end all else that the delegate started."""

    place: Place | None
    everything: bool


class TidyWorktree(Struct, frozen=True):
    """Remove its worktree, if nothing would be lost."""


class Announce(Struct, frozen=True):
    request_id: str
    news: str


class Discard(Struct, frozen=True):
    """Remove a draft, and all that was made for it."""


Effect = Start | Watch | WatchOwner | Enforce | End | TidyWorktree | Announce | Discard
