"""A folder's lock, taken from an event loop. Its holder may be suspended, so this never blocks."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager

from mailbus import files

_FIRST_PAUSE, _LONGEST_PAUSE = 0.001, 0.05


@asynccontextmanager
async def held(folder: str) -> AsyncIterator[None]:
    """The lock of `files.locked`. A wait that is cancelled leaves nothing held."""
    pause = _FIRST_PAUSE
    with ExitStack() as stack:
        while True:
            try:
                stack.enter_context(files.locked(folder, wait=False))
                break
            except BlockingIOError:
                await asyncio.sleep(pause)
                pause = min(2 * pause, _LONGEST_PAUSE)
        yield
