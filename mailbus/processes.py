"""Waiting for, and ending, processes that are not our children."""

import asyncio
import os
import signal
from contextlib import suppress

from mailbus import system


async def process_exit(pid: int, started: str | None = None) -> None:
    """Return when a process has ended. With `started`, a later holder of its pid is no match."""
    try:
        descriptor = system.exit_descriptor(pid)
    except ProcessLookupError:
        return
    loop, ended = asyncio.get_running_loop(), asyncio.Event()
    try:
        if started is None or system.is_running(pid, started):
            loop.add_reader(descriptor, ended.set)
            await ended.wait()
    finally:
        loop.remove_reader(descriptor)
        os.close(descriptor)


async def end_group(pid: int, started: str | None, grace: float = 3.0) -> None:
    """End the process group that this very process leads: politely, and then for certain."""
    if not system.is_running(pid, started):
        return
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal.SIGTERM)
        with suppress(TimeoutError):
            await asyncio.wait_for(process_exit(pid, started), grace)
        os.killpg(pid, signal.SIGKILL)
    await process_exit(pid, started)
