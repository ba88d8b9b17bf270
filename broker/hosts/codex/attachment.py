"""Keeps a session attached to its broker. One that dies is started again."""

import asyncio
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from broker.background import Signal, Tasks
from broker.hosts.codex.app_server import Json
from broker.rpc.channel import connected
from broker.rpc.wire import Handler, Peer
from mailbus.errors import Disconnected, MailbusError, Refused, explain
from mailbus.store import Store

_MOST_STARTS_IN_10_S = 4


class Attachment:
    def __init__(self, store: Store, address: str, warn: Callable[[str], None]) -> None:
        self.address = address
        self.declared: Json = {"tools": [], "commands": []}
        self.has_failed = False
        self._store, self._warn = store, warn
        self._peer: Peer | None = None
        self._standing: Json | None = None  # What a new broker is told with `ready`.
        self._in_order = asyncio.Lock()
        self._changed = Signal()
        self._tasks = Tasks(warn)

    def open(self, hello: Callable[[], Json], handlers: Mapping[str, Handler]) -> None:
        self._tasks.start(self._keep(hello, handlers))

    def close(self) -> None:
        self._tasks.cancel()

    async def attached(self) -> Peer | None:
        """The broker, or None if there is to be none."""
        await self._changed.until(lambda: self._peer or self.has_failed)
        return self._peer

    async def call(self, name: str, /, **args: Any) -> Any:
        """A call that a person or the model is waiting for. It is never made twice."""
        if not (peer := await self.attached()):
            raise Refused("mailbus has no broker for this session.")
        return await peer.call(name, **args)

    async def persist(self, name: str, /, **args: Any) -> Any:
        """A call that is harmless to repeat, so it follows the broker through a restart."""
        while peer := await self.attached():
            try:
                return await peer.call(name, **args)
            except Disconnected:
                await self._changed.until(lambda: self._peer is not peer)
        return None

    def report(self, event: str, /, **args: Any) -> asyncio.Task[Any]:
        """Tell the broker of an event, once it has acted on the ones before."""
        return self._tasks.start(self._report(event, args))

    async def caught_up(self) -> None:
        async with self._in_order:
            pass

    async def _report(self, event: str, args: Json) -> Any:
        async with self._in_order:
            result = await self.persist(event, **args)
            if event in ("ready", "settled"):
                self._standing = {}
            elif event in ("typed", "started") and self._standing is not None:
                self._standing["typed" if event == "typed" else "running"] = True
            return result

    async def _keep(self, hello: Callable[[], Json], handlers: Mapping[str, Handler]) -> None:
        starts: list[float] = []
        try:
            while len(starts) < _MOST_STARTS_IN_10_S:
                starts.append(time.monotonic())
                with suppress(Disconnected):
                    await self._attend(hello, handlers)
                starts = [at for at in starts if at > time.monotonic() - 10]
            raise Refused("Its broker keeps ending.")
        except (MailbusError, OSError) as error:
            self._warn(f"This session goes on without mail. {explain(error)}")
        finally:
            self.has_failed = True
            self._changed.fire()

    async def _attend(self, hello: Callable[[], Json], handlers: Mapping[str, Handler]) -> None:
        async with connected(self._store, self.address, handlers) as peer:
            self.declared = await peer.call("attach", address=self.address, **hello())
            if self._standing is not None:
                await peer.call("ready", **self._standing)
            self._peer = peer
            try:
                self._changed.fire()
                await peer.closed.wait()
            finally:
                self._peer = None
                self._changed.fire()
