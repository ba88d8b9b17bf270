"""When things are put into a conversation, and whether they wake it. Pure: no clock, no I/O."""

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple


class Urge(Enum):
    """What an item asks of the session."""

    QUIET = auto()  # Shown, and starts no turn.
    WAKE = auto()  # Wakes an idle session, and joins any run.
    OWN_RUN = auto()  # Likewise, but waits out a run that mail did not start.
    NEXT_RUN = auto()  # The user's own wish: it never joins a run, and gets the next to itself.


class Item(NamedTuple):
    """Something for the model to read. Hosts store an item once for each key."""

    key: str
    text: str
    headline: str  # The compact form on screen is the headline and the start of the preview.
    preview: str = ""
    urge: Urge = Urge.WAKE
    as_prompt: bool = False
    hops: int = 0  # The hop count of a turn that it feeds.
    path: str = ""  # Where its whole text is, for when it has to be cut.


class How(Enum):
    QUIETLY = "quietly"
    WAKE = "wake"
    STEER = "steer"


@dataclass
class Turns:
    running: bool = False
    resting: bool = False  # The run goes on, and the host is between two of its turns.
    waking: bool = False  # We have asked for a turn that has not started yet.
    woken_by_us: bool = False
    person_typed: bool = False
    just_stopped: bool = False
    fed_hops: int = 0
    woke_with: set[str] = field(default_factory=set)
    waiting: dict[str, Item] = field(default_factory=dict)
    handed: dict[str, Item] = field(default_factory=dict)  # With the host, not yet stored.

    @property
    def hops(self) -> int:
        return 0 if self.person_typed else self.fed_hops

    @property
    def wants_a_run(self) -> bool:
        return any(item.urge is not Urge.QUIET for item in self.waiting.values())

    def add(self, item: Item) -> None:
        if item.key not in self.handed:
            self.waiting.setdefault(item.key, item)

    def feed(self, hops: int) -> None:
        self.fed_hops = max(self.fed_hops, hops)

    def take(self) -> tuple[How, list[Item]]:
        """What to hand to the host now, if anything."""
        items = list(self.waiting.values())
        if self.waking:
            return How.STEER, []
        if self.running:
            ours = self.woken_by_us and not self.person_typed
            joining = (Urge.QUIET, Urge.WAKE, Urge.OWN_RUN) if ours else (Urge.QUIET, Urge.WAKE)
            how, items = How.STEER, [item for item in items if item.urge in joining]
            if self.resting:
                how = How.WAKE if any(i.urge is not Urge.QUIET for i in items) else How.QUIETLY
        elif wishes := [item for item in items if item.urge is Urge.NEXT_RUN]:
            how, items, self.person_typed = How.WAKE, wishes, True
        else:
            how = How.WAKE if self.wants_a_run and not self.just_stopped else How.QUIETLY
        if how is How.WAKE:
            self.waking = True
            self.woke_with |= {item.key for item in items}
        for item in items:
            self.handed[item.key] = self.waiting.pop(item.key)
            self.feed(item.hops)
        return how, items

    def take_back(self, items: list[Item]) -> None:
        """The host dropped these. They keep their place at the front."""
        back = {item.key: item for item in items if self.handed.pop(item.key, None)}
        self.waiting = back | self.waiting
        self.waking = False

    def not_taken(self, items: list[Item]) -> None:
        self.take_back(items)
        self.woke_with -= {item.key for item in items}

    def stored(self, key: str) -> Item | None:
        return self.handed.pop(key, None) or self.waiting.pop(key, None)

    def typed(self) -> None:
        self.person_typed, self.just_stopped = True, False

    def started(self) -> None:
        if not self.running:
            self.woken_by_us = self.waking
        self.running = True
        self.resting = self.waking = self.just_stopped = False

    def rested(self) -> None:
        """A turn has ended, and its run goes on."""
        self._turn_ended(stopped=False)
        self.resting = True

    def settled(self, *, stopped: bool) -> None:
        self._turn_ended(stopped=stopped)
        self.running = self.resting = self.woken_by_us = self.person_typed = False
        self.just_stopped, self.fed_hops = stopped, 0

    def _turn_ended(self, *, stopped: bool) -> None:
        self.take_back(list(self.handed.values()))
        for key, item in self.waiting.items():
            # No item starts two turns, and a stop holds against all but the user's own wish.
            if key in self.woke_with or (stopped and item.urge is not Urge.NEXT_RUN):
                self.waiting[key] = item._replace(urge=Urge.QUIET)
        self.woke_with = set()
