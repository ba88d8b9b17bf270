"""What one checkout's fence decides: which files a run leaves to the command, and whose turn it is.

A *run* is an agent's, and a *job* is the command's. Times are passed in, on the file clock.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self


class Process(NamedTuple):
    pid: int
    started: str | None


@dataclass
class Run:
    """Changes count for it from `since` on, less those that a job made or has been given."""

    owner: Process
    since: int
    edited: list[str] = field(default_factory=list)
    job_spans: list[tuple[int, int]] = field(default_factory=list)
    handed_over: dict[str, int] = field(default_factory=dict)


@dataclass
class FenceJob:
    session: str
    command: str
    file_count: int
    runner: Process
    shell: Process | None = None  # It leads the command's process group.
    began: int | None = None
    stop_requested: bool = False

    @property
    def processes(self) -> list[Process]:
        return [self.runner, self.shell] if self.shell else [self.runner]


@dataclass
class Schedule:
    """The first job is the active one. The fence is open when there is none."""

    jobs: list[FenceJob] = field(default_factory=list)
    runs: dict[str, Run] = field(default_factory=dict)
    last_failure: str = ""

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        jobs = [FenceJob(**fields) for fields in record["jobs"]]
        for job in jobs:
            job.runner, job.shell = Process(*job.runner), job.shell and Process(*job.shell)
        runs = {name: Run(**fields) for name, fields in record["runs"].items()}
        for run in runs.values():
            run.owner = Process(*run.owner)
            run.job_spans = [(began, ended) for began, ended in run.job_spans]
        return cls(jobs, runs, record["last_failure"])

    def as_record(self) -> dict[str, Any]:
        return {
            "jobs": [vars(job) for job in self.jobs],
            "runs": {name: vars(run) for name, run in self.runs.items()},
            "last_failure": self.last_failure,
        }

    @property
    def active(self) -> FenceJob | None:
        return self.jobs[0] if self.jobs else None

    @property
    def state(self) -> str:
        if self.active is None:
            return "open"
        return "stop requested" if self.active.stop_requested else "running"

    def job_of(self, runner_pid: int) -> FenceJob | None:
        return next((job for job in self.jobs if job.runner.pid == runner_pid), None)

    def settle(self, run: Run, changes: Mapping[str, Collection[int]]) -> list[str]:
        """The files for a run that has left `runs`, given the times at which each one changed."""
        marked = {
            path
            for path, times in changes.items()
            if any(self._counts(run, path, time) for time in times)
        }
        in_use = {path for other in self.runs.values() for path in other.edited}
        return sorted(marked.union(run.edited) - in_use)

    def enqueue(self, job: FenceJob, paths: Collection[str], now: int) -> None:
        self.jobs.append(job)
        for run in self.runs.values():
            run.handed_over |= dict.fromkeys(paths, now)

    def finish(self, job: FenceJob, now: int) -> None:
        """For a job whose processes have really ended. Nothing else removes the active one."""
        self.jobs.remove(job)
        if job.began is not None:
            for run in self.runs.values():
                run.job_spans.append((job.began, now))

    def drop_queued(self, session: str) -> None:
        self.jobs[1:] = [job for job in self.jobs[1:] if job.session != session]

    def request_stop(self, session: str | None = None) -> FenceJob | None:
        """Mark the active job, if it is that session's, and return it."""
        if not self.active or session not in (None, self.active.session):
            return None
        self.active.stop_requested = True
        return self.active

    def forget_dead(self, is_alive: Callable[[Process], bool], now: int) -> None:
        self.runs = {name: run for name, run in self.runs.items() if is_alive(run.owner)}
        for job in [job for job in self.jobs if not any(map(is_alive, job.processes))]:
            self.finish(job, now)

    def _counts(self, run: Run, path: str, time: int) -> bool:
        if self.active and self.active.began is not None and time > self.active.began:
            return False
        return time > max(run.since, run.handed_over.get(path, 0)) and not any(
            began < time <= ended for began, ended in run.job_spans
        )
