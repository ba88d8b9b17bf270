"""Processes that wait to be told what to run: new ones, and those that have finished a task.

A process is told only once its place is on record, so no delegate ever runs unrecorded. One that
is never told has done nothing, and ends by itself.
"""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from broker.background import Signal
from broker.placements import launcher
from broker.placements.place import Process, Window
from mailbus import system
from mailbus.errors import Disconnected, Refused

_SPARE_SECONDS = 60.0
_ARRIVAL_SECONDS = 60.0
_LOOK_EVERY = 0.25


class Launchers:
    def __init__(self, changed: Signal) -> None:
        self._changed = changed
        self._plans: dict[int, str | None] = {}  # By the pid of each process that is asking.
        self._spares: dict[int, Sequence[str]] = {}
        self._openings = 0

    @property
    def spare_count(self) -> int:
        return len(self._spares)

    async def hand_over(self, pid: int, spare_for: Sequence[str] = ()) -> str:
        """Wait with a process for its plan. A spare one names the command that it stands for."""
        self._plans[pid] = None
        if spare_for:
            self._spares[pid] = list(spare_for)
        self._changed.fire()
        try:
            await self._changed.within(_SPARE_SECONDS, lambda: pid not in self._spares)
            self._spares.pop(pid, None)
            await self._changed.until(lambda: self._plans.get(pid) or not self._openings)
            if not (plan := self._plans.get(pid)):
                raise Refused("There is nothing to run.")
            return plan
        finally:
            self._plans.pop(pid, None)
            self._spares.pop(pid, None)

    def take_spare(self, command: Sequence[str]) -> int | None:
        pid = next((pid for pid, its in self._spares.items() if its == list(command)), None)
        if pid:
            del self._spares[pid]
        return pid

    @contextmanager
    def opening(self) -> Iterator[None]:
        """While a launch is under way, a process that asks may be the one that it started."""
        self._openings += 1
        try:
            yield
        finally:
            self._openings -= 1
            self._changed.fire()

    async def arrival(self, place: Window | Process) -> None:
        """Return once the process of a place is asking for its plan."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_ARRIVAL_SECONDS):
                while system.is_running(place.pid, place.started):
                    if await self._changed.within(_LOOK_EVERY, lambda: place.pid in self._plans):
                        return
        raise Disconnected("Its process ended or hung before it could be given the task.")

    def give(self, place: Window | Process, plan: Mapping[str, Any]) -> None:
        self._plans[place.pid] = launcher.pack(dict(plan))
        self._changed.fire()
