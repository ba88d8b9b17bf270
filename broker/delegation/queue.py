"""Whose turn it is to start. Each checkout of a shell, and each session, has a line of its own."""

import asyncio
from collections import OrderedDict, defaultdict
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from broker.background import Signal
from broker.delegation.model import Delegation

_Waiter = tuple[asyncio.Event, Callable[[], int]]  # What grants its turn, and its limit.


@dataclass
class _Line:
    waiting: OrderedDict[str, _Waiter] = field(default_factory=OrderedDict)
    opening: set[str] = field(default_factory=set)
    running: set[str] = field(default_factory=set)


class Queue:
    def __init__(self, changed: Signal) -> None:
        self._changed = changed
        self._lines: defaultdict[str, _Line] = defaultdict(_Line)

    def is_waiting(self, delegation: Delegation) -> bool:
        return delegation.id in self._lines[delegation.scope].waiting

    def is_opening(self, delegation: Delegation) -> bool:
        return delegation.id in self._lines[delegation.scope].opening

    def note(self, delegation: Delegation) -> None:
        """A record has changed, which may have taken a place or freed one."""
        line = self._lines[delegation.scope]
        if (delegation.running or delegation.being_judged) and not delegation.pool:
            line.running.add(delegation.id)
        elif delegation.id in line.running:
            line.running.remove(delegation.id)
            _advance(line)

    def advance(self) -> None:
        """For a limit that may have been raised."""
        for line in self._lines.values():
            _advance(line)

    @asynccontextmanager
    async def turn(self, delegation: Delegation, limit: Callable[[], int]) -> AsyncIterator[None]:
        """Wait for a free place, and hold it for the length of the block."""
        line, granted = self._lines[delegation.scope], asyncio.Event()
        line.waiting[delegation.id] = granted, limit
        if delegation.queued[0].follow_ups:  # It has waited its turn once already.
            line.waiting.move_to_end(delegation.id, last=False)
        try:
            _advance(line)
            self._changed.fire()
            await granted.wait()
            yield
        finally:
            line.waiting.pop(delegation.id, None)
            line.opening.discard(delegation.id)
            _advance(line)


def _advance(line: _Line) -> None:
    while line.waiting:
        key, (granted, limit) = next(iter(line.waiting.items()))
        if len(line.running | line.opening) >= limit():
            return
        del line.waiting[key]
        line.opening.add(key)
        granted.set()
