"""A checkout's schedule on disk, shared by every process that works there."""

import hashlib
import os
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Self

from broker.workspace.fence.schedule import Process, Schedule
from mailbus import files, system
from mailbus.records import RecordKind, typed
from mailbus.store import Store

_SCHEDULE = RecordKind("fence schedule", typed(Schedule))


def _log(warning: str) -> None:
    import logging

    logging.warning(warning)


class ScheduleFile:
    """Reading never waits for the folder's lock, whose holder may be suspended.

    `flag` exists while there are jobs, and holds a second copy of them. So if the schedule is
    damaged, a running command still holds the fence and can be stopped, and the queue goes on.
    """

    def __init__(self, folder: str, warn: Callable[[str], None] = _log) -> None:
        self.folder = folder
        self.output = f"{folder}/output.log"
        self.flag = f"{folder}/closed"
        self._record = f"{folder}/schedule.json"
        self._warn = warn

    @classmethod
    def of(cls, store: Store, workspace: str, warn: Callable[[str], None] = _log) -> Self:
        name = hashlib.sha256(os.fsencode(workspace)).hexdigest()[:24]
        return cls(store.own("fence", name), warn)

    def jobs_now(self) -> Schedule:
        """The schedule, if it has jobs. An open fence costs one system call."""
        return self.read() if os.path.exists(self.flag) else Schedule()

    def read(self) -> Schedule:
        schedule = self._load()
        stored_jobs = len(schedule.jobs)
        _forget_dead(schedule)
        if len(schedule.jobs) < stored_jobs or (not schedule.jobs and os.path.exists(self.flag)):
            # A killed process left this behind. If it cannot be cleared now, it will be later.
            with suppress(OSError), files.locked(self.folder, wait=False), self._changing():
                pass
        return schedule

    @asynccontextmanager
    async def change(self) -> AsyncIterator[Schedule]:
        """The schedule, cleared of dead processes, to change as one step."""
        from mailbus import locks  # It imports asyncio, which a look at an open fence does without.

        async with locks.held(self.folder):
            with self._changing() as schedule:
                yield schedule

    @contextmanager
    def change_blocking(self) -> Iterator[Schedule]:
        """`change`, for a process that has no event loop."""
        with files.locked(self.folder), self._changing() as schedule:
            yield schedule

    @contextmanager
    def _changing(self) -> Iterator[Schedule]:
        import msgspec

        schedule = self._load()
        before = msgspec.to_builtins(schedule)
        _forget_dead(schedule)
        yield schedule
        after = msgspec.to_builtins(schedule)
        # In this order, a crash can leave the flag without a job, but no job without it.
        if schedule.jobs and (after["jobs"] != before["jobs"] or not os.path.exists(self.flag)):
            _SCHEDULE.write(self.flag, {"jobs": after["jobs"]}, durable=False)
        if after != before:
            _SCHEDULE.write(self._record, after, durable=False)
        if not schedule.jobs:
            files.remove(self.flag)

    def _load(self) -> Schedule:
        stored = _SCHEDULE.read(self._record, self._warn) or _SCHEDULE.read(self.flag, self._warn)
        return stored or Schedule()


def identify(pid: int) -> Process:
    return Process(pid, system.start_time(pid))


def _forget_dead(schedule: Schedule) -> None:
    schedule.forget_dead(lambda process: system.is_running(*process), time.time_ns())
