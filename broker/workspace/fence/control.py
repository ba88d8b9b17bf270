"""Waiting for a checkout's fence, and stopping its command, from any process."""

import asyncio
import os
import signal
from contextlib import suppress

from broker.workspace.fence.schedule import FenceJob
from broker.workspace.fence.schedule_file import ScheduleFile
from mailbus import system
from mailbus.errors import Refused
from mailbus.processes import process_exit

_GRACE = 3.0
LOCK_PATIENCE = 3.0
LOCK_IS_HELD = (
    "A suspended process, such as `mailbus fence watch` after Ctrl-Z, holds this checkout's "
    "fence schedule. Resume it or end it."
)


async def until_open(schedule_file: ScheduleFile) -> None:
    while job := schedule_file.jobs_now().active:
        await end_of(job)


async def stop(schedule_file: ScheduleFile) -> FenceJob | None:
    """End the active job's process group, politely and then for certain, and return the job."""
    if not (active := schedule_file.jobs_now().active):
        return None
    if system.is_running(*active.runner):
        with suppress(ProcessLookupError):
            os.kill(active.runner.pid, signal.SIGCONT)  # A suspended runner would never end.
    try:
        async with asyncio.timeout(LOCK_PATIENCE), schedule_file.change() as schedule:
            job = schedule.request_stop()
    except TimeoutError:
        raise Refused(LOCK_IS_HELD) from None
    if job:
        signal_command(job, signal.SIGTERM)
        with suppress(TimeoutError):
            await asyncio.wait_for(end_of(job), _GRACE)
        signal_command(job, signal.SIGKILL)
        await end_of(job)
    return job


def signal_command(job: FenceJob, number: signal.Signals) -> None:
    # The runner stays while a stopped group has members, and till then its number is not reused.
    if job.shell and any(system.is_running(*process) for process in job.processes):
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(job.shell.pid, number)


async def end_of(job: FenceJob) -> None:
    for process in job.processes:
        await process_exit(*process)
