"""Takes a queued delegation to a running process, and waits out whatever is in the way."""

import asyncio
import os
from collections import defaultdict
from functools import partial

from broker.background import Signal
from broker.delegation import consent, events, texts
from broker.delegation.book import Book, now
from broker.delegation.effect_runner import Troubles
from broker.delegation.launch import Plan, Planner
from broker.delegation.model import Delegation
from broker.delegation.queue import Queue
from broker.delegation.records import Records, Report
from broker.placements.every import Placements
from broker.placements.launchers import Launchers
from broker.placements.place import Order
from mailbus.errors import Refused


class Starter:
    def __init__(
        self,
        book: Book,
        records: Records,
        planner: Planner,
        placements: Placements,
        launchers: Launchers,
        troubles: Troubles,
        changed: Signal,
    ) -> None:
        self._book, self._records, self._planner = book, records, planner
        self._placements, self._launchers, self._troubles = placements, launchers, troubles
        self._queue = Queue(changed)
        self._plans: dict[str, Plan] = {}
        self._supplied: defaultdict[str, asyncio.Event] = defaultdict(asyncio.Event)

    @property
    def holds_plans(self) -> bool:
        """Plans are on no disk, so a broker that has any must stay."""
        return bool(self._plans)

    def supply(self, key: str, plan: Plan) -> None:
        self._plans[key] = plan
        self._supplied[key].set()

    def is_stalled(self, delegation: Delegation) -> bool:
        return bool(delegation.queued) and not delegation.pool and delegation.id not in self._plans

    def hold_up(self, delegation: Delegation) -> str | None:
        """Why a queued task is not starting. None if it is starting now."""
        if delegation.pool:
            pools = self._placements.pool.heard()
            return texts.waits_for_a_worker(delegation.pool, pools)
        if self.is_stalled(delegation):
            return texts.stalled(delegation)
        if trouble := self._troubles.of(delegation.id):
            return f"It starts once this has passed: {trouble}"
        if self._queue.is_waiting(delegation) or delegation.running:
            return texts.WAITS_FOR_A_PLACE
        return None

    def note(self, delegation: Delegation) -> None:
        """A record has changed. A task that joined a live delegate may yet need its plan."""
        self._queue.note(delegation)
        if not delegation.queued and not any(t.attempts[-1].joined for t in delegation.running):
            self._plans.pop(delegation.id, None)
            self._supplied.pop(delegation.id, None)

    def advance(self) -> None:
        self._queue.advance()

    async def start(self, key: str) -> None:
        delegation = self._book.require(key)
        if delegation.pool:
            return await self._await_worker(delegation)
        await self._supplied[key].wait()
        async with self._queue.turn(delegation, self._plans[key].limit):
            return await self._troubles.outlast(key, partial(self._open, delegation))

    async def _await_worker(self, delegation: Delegation) -> None:
        try:
            place = await self._placements.pool.start(Order(delegation.id, delegation.name))
        except Refused as refusal:
            self._never_started(delegation, str(refusal))
        else:
            self._book.apply(delegation.id, events.Started(place, now()))

    async def _open(self, delegation: Delegation) -> None:
        key, plan = delegation.id, self._plans[delegation.id]
        try:
            if not os.path.isdir(delegation.cwd):
                raise Refused(f"its folder, {delegation.cwd}, no longer exists.")
            consent.check_still_trusted(delegation, plan.caller.env)
        except Refused as refusal:
            self._never_started(delegation, str(refusal))
            return
        if before := self._records.report_of(key):
            self._records.save_report(key, Report(session_file=before.session_file))
        with self._launchers.opening():
            place = await self._placements.start_here(plan.order)
            await self._launchers.arrival(place)
            self._book.apply(key, events.Started(place, now()), must_save=True)
            self._launchers.give(place, self._planner.for_launcher(delegation, plan))

    def _never_started(self, delegation: Delegation, reason: str) -> None:
        note = texts.NEVER_STARTED.format(reason)
        self._book.apply(delegation.id, events.NeverStarted(note, now()))
