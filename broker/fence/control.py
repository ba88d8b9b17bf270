"""Waiting for a checkout's fence, and stopping its command, from any process."""

import asyncio
import os
import signal
from contextlib import suppress

from broker.fence.ledger import Ledger
from broker.fence.schedule import Job
from mailbus import system
from mailbus.processes import process_exit

_GRACE = 3.0


async def until_open(ledger: Ledger) -> None:
    while job := ledger.jobs_now().active:
        await _end_of(job)


async def stop(ledger: Ledger) -> Job | None:
    """End the active job's process group, politely and then for certain, and return the job."""
    if not ledger.jobs_now().active:
        return None
    with ledger.change() as schedule:
        job = schedule.request_stop()
    if job:
        signal_command(job, signal.SIGTERM)
        with suppress(TimeoutError):
            await asyncio.wait_for(_end_of(job), _GRACE)
        signal_command(job, signal.SIGKILL)
        await _end_of(job)
    return job


def signal_command(job: Job, number: signal.Signals) -> None:
    # The runner stays while a stopped group has members, and till then its number is not reused.
    if job.shell and any(system.is_running(*process) for process in job.processes):
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(job.shell.pid, number)


async def _end_of(job: Job) -> None:
    for process in job.processes:
        await process_exit(*process)
