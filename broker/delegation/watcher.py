"""Learns how running tasks end: by a reply, an exit, a deadline, or the end of their owner."""

import asyncio
import time
from contextlib import suppress

from broker.delegation import events, naming, texts
from broker.delegation.book import Book, now
from broker.delegation.model import Delegation, Owner, ResultStatus
from broker.delegation.records import Records, Report
from broker.placements.every import Placements, last_lines_of
from broker.placements.place import Place
from mailbus import hooks
from mailbus.envelope import Envelope
from mailbus.errors import Damaged
from mailbus.processes import process_exit
from mailbus.relay.offers import VANISHED

OVERDUE_AFTER = 7.0  # Past its deadline, a delegate has this long to stop and say what it had.
_LOOK_AGAIN = 0.25
_STATUSES: dict[str, ResultStatus] = {"stopped": "stopped", "failed": "failed"}


class Watcher:
    def __init__(
        self, book: Book, records: Records, placements: Placements, bus: hooks.Bus
    ) -> None:
        self._book, self._records, self._placements, self._bus = book, records, placements, bus
        bus.on(hooks.INBOUND, self._take_reply)

    def expects(self, mail: Envelope) -> bool:
        return mail.kind == "reply" and _key_of(mail) in self._book.open

    def scan(self) -> bool:
        """Take the results that have come. False if some could not be seen or recorded."""
        return self._bus.scan_results()

    def learn_worker(self, delegation: Delegation) -> None:
        """A worker may take a task, and even answer it, between two looks at its offer."""
        with suppress(Damaged):
            if delegation.pool and (place := self._placements.pool.taken(delegation.id)):
                self._book.apply(delegation.id, events.Started(place, now()))

    async def watch(self, key: str, place: Place) -> None:
        await self._placements.of(place).until_exit(place)
        screen = await self._last_look(place)
        was_quitting = (self._records.report_of(key) or Report()).exiting
        self._book.apply(key, events.Exited(place, screen, now(), was_quitting))

    async def enforce(self, key: str, request_id: str, due: float) -> None:
        await asyncio.sleep(due + OVERDUE_AFTER - time.monotonic())
        delegation = self._book.require(key)
        if delegation.place and naming.has_process(delegation):  # Or else `watch` reports its exit.
            screen = await self._last_look(delegation.place)
            note = texts.would_not_stop(delegation.deadline or 0, screen)
            self._book.apply(key, events.Overdue(request_id, note, now()))

    async def watch_owner(self, key: str, owner: Owner) -> None:
        await process_exit(owner.pid, owner.started or "")
        self.scan()
        self._book.apply(key, events.Closed(now()))

    async def _last_look(self, place: Place) -> str:
        """The end of its screen. A reply that turns up meanwhile cancels whoever awaits this."""
        await self._see_every_result()
        screen = await self._placements.last_lines(place)
        await self._see_every_result()
        return screen

    async def _see_every_result(self) -> None:
        while not self.scan():
            await asyncio.sleep(_LOOK_AGAIN)

    def _take_reply(self, inbound: hooks.Inbound) -> None:
        reply = inbound.envelope
        if reply.kind != "reply" or not (delegation := self._book.get(_key_of(reply))):
            return
        self.learn_worker(delegation)
        has_vanished = bool(delegation.pool and reply.extra.get(VANISHED))
        event = events.Replied(
            reply.sender,
            reply.in_reply_to,
            None if has_vanished else _STATUSES.get(reply.status, "done"),
            inbound.path,
            now(),
            note=last_lines_of(reply.body[-8192:]) if has_vanished else "",
            taken_over=(self._records.report_of(delegation.id) or Report()).taken_over,
        )
        after = self._book.apply(delegation.id, event, must_save=True) or delegation
        # This also holds for a reply that a broker recorded, and died before acknowledging.
        inbound.handled |= any(t.ending and t.ending.envelope == inbound.path for t in after.tasks)


def _key_of(reply: Envelope) -> str:
    return reply.sender.partition("@")[0]
