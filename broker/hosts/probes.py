"""What a host said when it was started only to be asked, kept so that launches can share it."""

import asyncio
import os
import time
from collections.abc import Callable, Coroutine, Iterable
from typing import Any, Generic, TypeVar

from broker.caller import Caller

T = TypeVar("T")

_MOST = 8  # A broker may serve callers with ever new environments.


class Probes(Generic[T]):
    """The latest answers, each for some seconds. A probe that fails is not kept."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._kept: dict[object, tuple[float, asyncio.Task[T]]] = {}

    async def ask(
        self,
        caller: Caller,
        command: list[str],
        paths: Iterable[str],
        probe: Callable[[], Coroutine[Any, Any, T]],
    ) -> T:
        """An answer is shared while the caller, the program and these files stay the same."""
        changes = [(path, _changed_at(path)) for path in (command[0], *paths)]
        key = (
            asyncio.get_running_loop(),
            caller.cwd,
            frozenset(caller.env.items()),
            *command,
            *changes,
        )
        now = time.monotonic()
        self._kept = {k: kept for k, kept in self._kept.items() if self._is_good(*kept, now)}
        if key not in self._kept:
            if len(self._kept) == _MOST:
                del self._kept[next(iter(self._kept))]
            self._kept[key] = now, asyncio.create_task(probe())
        return await asyncio.shield(self._kept[key][1])

    def _is_good(self, started: float, task: asyncio.Task[T], now: float) -> bool:
        if not task.done():
            return True
        return not task.cancelled() and not task.exception() and now - started < self._seconds


def _changed_at(path: str) -> int | None:
    try:
        return os.stat(path).st_ctime_ns
    except OSError:
        return None
