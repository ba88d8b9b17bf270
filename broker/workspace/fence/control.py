"""Waiting for a checkout's fence, and stopping its command, from any process."""

import asyncio
import os
import signal
from contextlib import suppress

from broker.workspace.fence.schedule import FenceJob
from broker.workspace.fence.schedule_file import ScheduleFile
from mailbus import system
from mailbus.processes import process_exit

_GRACE = 3.0


async def until_open(schedule_file: ScheduleFile) -> None:
    while job := schedule_file.jobs_now().active:
        await _end_of(job)


async def stop(schedule_file: ScheduleFile) -> FenceJob | None:
    """End the active job's process group, politely and then for certain, and return the job."""
    if not schedule_file.jobs_now().active:
        return None
    with schedule_file.change() as schedule:
        job = schedule.request_stop()
    if job:
        signal_command(job, signal.SIGTERM)
        with suppress(TimeoutError):
            await asyncio.wait_for(_end_of(job), _GRACE)
        signal_command(job, signal.SIGKILL)
        await _end_of(job)
    return job


def signal_command(job: FenceJob, number: signal.Signals) -> None:
    # The runner stays while a stopped group has members, and till then its number is not reused.
    if job.shell and any(system.is_running(*process) for process in job.processes):
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(job.shell.pid, number)


async def _end_of(job: FenceJob) -> None:
    for process in job.processes:
        await process_exit(*process)
