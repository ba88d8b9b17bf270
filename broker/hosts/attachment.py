"""Keeps an address attached to its broker. One that dies is started again."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable, Mapping
from typing import TypeVar

from broker.background import Signal, Tasks
from broker.rpc.channel import connected
from broker.rpc.wire import Handler, Peer
from mailbus.errors import Disconnected, MailbusError, Refused, explain
from mailbus.store import Store

T = TypeVar("T")

_TRIES = 4


class Attachment:
    """`introduce` opens each new connection. `warn` hears why, if there is to be no other."""

    def __init__(
        self,
        store: Store,
        address: str,
        handlers: Mapping[str, Handler],
        introduce: Callable[[Peer], Awaitable[None]],
        warn: Callable[[str], None],
    ) -> None:
        self.failure = ""  # Why there is no broker, once we have given up.
        self._store, self._address, self._handlers = store, address, handlers
        self._introduce, self._warn = introduce, warn
        self._peer: Peer | None = None
        self._is_open = False
        self._in_order = asyncio.Lock()
        self._changed = Signal()
        self._tasks = Tasks(warn)

    def open(self) -> None:
        if not self._is_open:
            self._is_open = True
            self._tasks.start(self._keep())

    def close(self) -> None:
        self._tasks.cancel()

    async def attached(self) -> Peer | None:
        """The broker, or None if there is to be none."""
        await self._changed.until(lambda: self._peer or self.failure)
        return self._peer

    async def ask(self, name: str, kind: type[T], /, **args: object) -> T:
        """A call that a person or the model is waiting for. It is never made twice."""
        if not (peer := await self.attached()):
            raise Refused(f"mailbus has no broker for this session. {self.failure}")
        return await peer.ask(name, kind, **args)

    async def persist(self, name: str, /, **args: object) -> object:
        """A call that is harmless to repeat, so it follows the broker through a restart."""
        while peer := await self.attached():
            try:
                return await peer.call(name, **args)
            except Disconnected:
                await self._changed.until(lambda: self._peer is not peer)
        return None

    def report(
        self, event: str, once_heard: Callable[[], None] = lambda: None, /, **args: object
    ) -> asyncio.Task[object]:
        """Tell the broker of an event, once it has acted on the ones before."""

        async def in_its_turn() -> object:
            async with self._in_order:
                answer = await self.persist(event, **args)
                once_heard()
                return answer

        return self._tasks.start(in_its_turn())

    async def caught_up(self) -> None:
        """Wait until the broker has acted on every event so far."""
        async with self._in_order:
            pass

    async def _keep(self) -> None:
        starts: deque[float] = deque()
        failures = 0
        try:
            while failures < _TRIES:
                starts.append(now := time.monotonic())
                while starts[0] < now - 10:
                    starts.popleft()
                if len(starts) > 2:  # A broker that keeps dying is started ever more slowly.
                    await asyncio.sleep(0.05 * len(starts))
                try:
                    await self._attend()
                    failures = 0
                except Disconnected:
                    failures += 1
            raise Refused("Its broker keeps ending.")
        except (MailbusError, OSError) as error:
            self.failure = explain(error)
            self._warn(f"This session goes on without mail. {self.failure}")
        finally:
            self.failure = self.failure or "It has closed."
            self._changed.fire()

    async def _attend(self) -> None:
        async with connected(self._store, self._address, self._handlers) as peer:
            await self._introduce(peer)
            self._peer = peer
            try:
                self._changed.fire()
                await peer.closed.wait()
            finally:
                self._peer = None
                self._changed.fire()
