"""Keeps one task running for each effect that is due, and tries a failed one again."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence

from broker.background import Signal, Tasks
from broker.delegation.events import Effect
from mailbus.errors import MailbusError, explain

_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 2.0


class Troubles:
    """What keeps each delegation from going on, for as long as it does."""

    def __init__(self, changed: Signal) -> None:
        self._changed = changed
        self._by_delegation: dict[str, dict[object, str]] = {}

    def of(self, key: str) -> str | None:
        return next(iter(self._by_delegation.get(key, {}).values()), None)

    async def outlast(self, key: str, work: Callable[[], Awaitable[None]]) -> None:
        """Try until it works, ever more slowly."""
        pause = _FIRST_PAUSE
        try:
            while True:
                try:
                    return await work()
                except (MailbusError, OSError) as error:
                    self._by_delegation.setdefault(key, {})[work] = explain(error)
                self._changed.fire()
                await asyncio.sleep(pause)
                pause = min(2 * pause, _LONGEST_PAUSE)
        finally:
            self._by_delegation.get(key, {}).pop(work, None)
            if not self.of(key):
                self._by_delegation.pop(key, None)


class EffectRunner:
    def __init__(
        self, perform: Callable[[str, Effect], Awaitable[None]], troubles: Troubles, tasks: Tasks
    ) -> None:
        self._perform, self._troubles, self._tasks = perform, troubles, tasks
        self._running: dict[str, dict[Effect, asyncio.Task[None]]] = {}

    def follow(self, key: str, effects: Sequence[Effect]) -> None:
        """Start the effects that have become due, and stop those that no longer are."""
        before = self._running.pop(key, {})
        for effect, task in before.items():
            if effect not in effects and task is not asyncio.current_task():
                task.cancel()
        if effects:
            self._running[key] = {one: before.get(one) or self._start(key, one) for one in effects}

    def _start(self, key: str, effect: Effect) -> asyncio.Task[None]:
        return self._tasks.start(self._troubles.outlast(key, lambda: self._perform(key, effect)))
