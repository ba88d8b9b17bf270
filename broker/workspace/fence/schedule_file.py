"""A checkout's schedule on disk, shared by every process that works there."""

import hashlib
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

from broker.workspace.fence.schedule import Process, Schedule
from mailbus import files, system
from mailbus.store import Store


class ScheduleFile:
    """Its records tell only of live processes, so they need not survive a loss of power."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.output = f"{folder}/output.log"
        self._record = f"{folder}/schedule.json"
        self.flag = f"{folder}/closed"

    @classmethod
    def of(cls, store: Store, workspace: str) -> Self:
        return cls(store.own("fence", hashlib.sha256(os.fsencode(workspace)).hexdigest()[:24]))

    def jobs_now(self) -> Schedule:
        """The schedule, if it has jobs. An open fence costs one system call."""
        return self.read() if os.path.exists(self.flag) else Schedule()

    def read(self) -> Schedule:
        if not os.path.exists(self.folder):
            return Schedule()
        with self.change() as schedule:
            return schedule

    @contextmanager
    def change(self) -> Iterator[Schedule]:
        """The schedule, cleared of dead processes, to change as one step."""
        with files.locked(self.folder):
            record = files.read_record(self._record)
            schedule = Schedule.from_record(record) if record else Schedule()
            before = files.to_json(schedule.as_record())
            schedule.forget_dead(lambda process: system.is_running(*process), time.time_ns())
            yield schedule
            # In this order, a crash can leave the flag without a job, but no job without it.
            if schedule.jobs:
                os.close(files.create(self.flag))
            if files.to_json(schedule.as_record()) != before:
                files.write_record(self._record, schedule.as_record(), durable=False)
            if not schedule.jobs:
                files.remove(self.flag)


def identify(pid: int) -> Process:
    return Process(pid, system.start_time(pid))
