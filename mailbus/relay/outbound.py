"""Sorts the outbox into a route for each node, and tickets for pools. None waits for another."""

import asyncio
from contextlib import closing, suppress

from mailbus import delivery, watch
from mailbus.envelope import Envelope
from mailbus.errors import Refused
from mailbus.inbox import Warn
from mailbus.relay import names
from mailbus.relay.connection import NatsConnection
from mailbus.relay.directory import RelayCard, WorkerCard
from mailbus.relay.offers import Claims
from mailbus.relay.outbox import Outbox
from mailbus.relay.receipts import Entry
from mailbus.relay.route import Route, wait_out
from mailbus.relay.tickets import Tickets
from mailbus.store import Store

_PARK_AFTER = 3.0  # Seconds. A node that is there confirms its mail well before that.


class Outbound:
    """It lasts for one connection, and starts from what is on disk."""

    def __init__(self, store: Store, claims: Claims, nats: NatsConnection, warn: Warn) -> None:
        self._store, self._nats, self._warn = store, nats, warn
        self._outbox = Outbox(store, warn)
        self._tickets = Tickets(self._outbox, claims, nats, warn)
        self._routes: dict[str, Route] = {}
        self._senders = asyncio.TaskGroup()
        for name, mail in self._outbox.seen_before():
            if names.is_name(node := mail.to.partition("@")[2]):
                (self._routes.get(node) or self._new_route(node)).add(name, mail)
            else:
                self._outbox.put_back(name)
        for route in self._routes.values():
            route.resume()

    async def run(self) -> None:
        async with self._senders:
            for sender in (self._tickets.run, *(route.run for route in self._routes.values())):
                self._senders.create_task(sender())
            await self._follow_outbox()

    def take_receipt(self, node: str, entries: list[Entry]) -> None:
        if route := self._routes.get(node):
            route.take_receipt(entries)

    def hear(self, node: str, card: RelayCard | WorkerCard) -> None:
        if isinstance(card, WorkerCard):
            self._tickets.hear(card)
        elif route := self._routes.get(node):
            route.hear(has_just_joined=card.is_new)

    async def _follow_outbox(self) -> None:
        woken = asyncio.Event()
        with closing(watch.InboxWatch(self._store.outbox, watch.setter(woken))) as watcher:
            while True:
                woken.clear()
                pause = watcher.renew()
                try:
                    await self._sort_arrivals()
                except OSError as error:
                    await wait_out(error, self._warn)
                    continue
                with suppress(OSError):  # On a full disk, it can as well stay where it is.
                    self._outbox.park_backlog(_PARK_AFTER)
                with suppress(TimeoutError):
                    async with asyncio.timeout(pause):
                        await woken.wait()

    async def _sort_arrivals(self) -> None:
        for count, (name, mail) in enumerate(self._outbox.arrivals(), 1):
            try:
                self._sort(name, mail)
            except OSError:
                self._outbox.put_back(name)
                raise
            if count % (delivery.BATCH // 4) == 0:
                await asyncio.sleep(0)  # The routes send while a backlog is still being read.

    def _sort(self, name: str, mail: Envelope) -> None:
        node = mail.to.partition("@")[2]
        if route := self._routes.get(node):
            return route.add(name, mail)
        pool = names.pool_of(node)
        try:
            names.check_name(pool or node, "node")
        except Refused as refusal:
            return self._outbox.give_back(name, refusal)
        if pool:
            return self._tickets.add(name, mail)
        self._senders.create_task((route := self._new_route(node)).run())
        return route.add(name, mail)

    def _new_route(self, node: str) -> Route:
        self._routes[node] = Route(self._store, self._outbox, self._nats, node, self._warn)
        return self._routes[node]
