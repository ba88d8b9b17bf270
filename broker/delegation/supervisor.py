"""Watches over one parent's delegations until each has an outcome."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from broker.background import Signal, Tasks
from broker.delegation import places, texts, views
from broker.delegation.announcer import ResultAnnouncer
from broker.delegation.model import Delegation, Place, Task
from broker.delegation.records import Records
from broker.delegation.starter import Starter
from broker.placements import tmux
from broker.pool.remote import Remote
from broker.session.connection import HostConnection
from broker.workspace import worktree
from mailbus import hooks
from mailbus.envelope import STATUSES
from mailbus.errors import Refused
from mailbus.mailbox import Mailbox
from mailbus.processes import process_exit
from mailbus.session.conversation import Conversation

POLL = 5.0
_RETRY = 0.25


class Supervisor:
    def __init__(
        self,
        mailbox: Mailbox,
        bus: hooks.Bus,
        keepalive_tasks: Tasks,
        on_change: Callable[[], None],
    ) -> None:
        self.mailbox, self.bus, self.keepalive_tasks = mailbox, bus, keepalive_tasks
        self.records = Records(mailbox.store)
        self.open: dict[str, Delegation] = {}
        self.connection: HostConnection | None = None
        self.changed = Signal()
        self.announcer = ResultAnnouncer(mailbox, self.save)
        self.starter = Starter(self)
        self._on_change = on_change
        self._background_tasks = Tasks(mailbox.warn)
        self._exit_watches: dict[tuple[str, int], asyncio.Task[None]] = {}
        self._poll: asyncio.TimerHandle | None = None
        self._checking = asyncio.Lock()
        self._unreachable: set[str] = set()
        self._told_needs_person: dict[str, float] = {}
        self.remote = Remote(self)
        bus.on(hooks.INBOUND, self._take_result)

    def recover(self) -> None:
        """Pick up where the address's last broker ended."""
        for delegation_id in self.records.open_ids(self.mailbox.address):
            try:
                if delegation := self.records.load(delegation_id):
                    self.open[delegation.id] = delegation
            except Refused as refusal:
                self.mailbox.warn(str(refusal))
        self.open = dict(sorted(self.open.items(), key=lambda pair: pair[1].created_at))
        for delegation in list(self.open.values()):
            if delegation.task.state() == "queued" and not delegation.pool:
                self.never_started(delegation, "its broker was killed while it was queued.")
        self._follow_up()

    async def attach(self, conversation: Conversation, connection: HostConnection) -> None:
        self.announcer.conversation, self.connection = conversation, connection
        await self.announcer.announce(self.open.values())

    def detach(self) -> None:
        self.announcer.conversation = self.connection = None

    @property
    def running(self) -> list[Delegation]:
        return [one for one in self.open.values() if one.task.state() == "running"]

    @property
    def running_here(self) -> list[Delegation]:
        return [one for one in self.running if not one.pool]

    @property
    def needs_a_broker(self) -> bool:
        """A session's results can wait on disk for it. A shell's have only us to see to them."""
        return self.starter.is_busy or any(not one.task.announce for one in self.running_here)

    @property
    def owes_news(self) -> bool:
        return any(one.task.announce for one in self.open.values())

    @property
    def footer(self) -> str:
        queued = len(self.starter.queue) + sum(not one.node for one in self.remote.unfinished)
        counts = {"running": len(self.running), "queued": queued}
        parts = [f"{count} {word}" for word, count in counts.items() if count]
        return f"⇄ {' · '.join(parts)}" if parts else ""

    def farewell(self) -> str:
        if not self.open:
            return ""
        names = ", ".join(one.name for one in self.open.values())
        return (
            f"The results of {names} stay with the session that asked, {self.mailbox.address}. "
            "Resume it to get them, or see `mailbus status --all`."
        )

    def find(self, typed: str) -> Delegation:
        delegation = self.records.find(typed, self.mailbox.address)
        if delegation.parent != self.mailbox.address:
            raise Refused(f"Delegation {delegation.id} belongs to {delegation.parent}.")
        return self.open.get(delegation.id, delegation)

    def save(self, delegation: Delegation) -> None:
        """Record a change, and then act on it. On a full disk it still holds in memory."""
        self.open[delegation.id] = delegation
        try:
            self.records.save(delegation)
            if not delegation.is_open:
                del self.open[delegation.id]
                self._told_needs_person.pop(delegation.id, None)
        finally:
            self._follow_up()

    def never_started(self, delegation: Delegation, reason: str) -> None:
        for task in delegation.unfinished:
            task.status, task.note = "failed", texts.NEVER_STARTED.format(reason)
            task.ended_at = time.time()
        self.save(delegation)

    def status(self, delegation: Delegation) -> dict[str, Any]:
        reachable = delegation.id not in self._unreachable and not self.remote.is_silent(delegation)
        return views.status(self.records, delegation, reachable=reachable)

    def receipt(self, delegation: Delegation) -> dict[str, Any]:
        """The status of a task just given. If its window would not open, that is a refusal."""
        task = delegation.task
        if task.status and task.launched_at is None:
            self.announcer.mark_told(delegation, task, task.news)
            raise Refused(task.note)
        return self.status(delegation)

    async def statuses(self, ids: list[str]) -> list[dict[str, Any]]:
        await self.check()
        found = (self.open.get(one) or self.records.load(one) for one in ids)
        return [self.status(delegation) for delegation in found if delegation]

    async def close(self, delegation: Delegation) -> str:
        """Returns what happened, for whoever asked."""
        await self.starter.withdraw(delegation)
        self.bus.scan()
        delegation = self.find(delegation.id)
        if delegation.pool:
            self.remote.withdraw(delegation)
        was_closed = delegation.task.closed
        for task in [*delegation.unfinished, delegation.task]:
            task.closed, task.ended_at = True, task.ended_at or time.time()
        self.save(delegation)
        # Even if it was closed before: the broker may have died between recording and acting.
        if delegation.place:
            await places.end(delegation.place, delegation.id)
        if was_closed:
            return f"Delegation {delegation.id} was closed already."
        tree = delegation.worktree
        kept = tree and not await worktree.remove_if_untouched(tree)
        remark = f" Its worktree has changes, and stays at {tree.path}." if tree and kept else ""
        return f"Closed {delegation.name}, delegation {delegation.id}.{remark}"

    async def check(self) -> None:
        """Ask tmux once, and scan, before declaring anyone gone."""
        async with self._checking:
            self.bus.scan()
            self.remote.check()
            looked_for = [(one, one.task, one.place) for one in self.running]
            sightings = await places.survey(self.running)
            self._unreachable = {one for one, seen in sightings.items() if seen == "unknown"}
            gone = [
                delegation
                for delegation, task, place in looked_for
                if sightings.get(delegation.id) == "gone"
                and (delegation.task, delegation.place) == (task, place)
            ]
            # Again, because a delegate may have replied just before it went.
            if gone and not self.bus.scan_results():
                self._check_after(_RETRY)
            else:
                await asyncio.gather(*map(self._declare_gone, gone))
            self._tell_who_needs_a_person()
            self.remote.follow()
        self.starter.advance()

    def _take_result(self, inbound: hooks.Inbound) -> None:
        reply = inbound.envelope
        if reply.kind != "reply":
            return
        key = reply.sender.partition("@")[0]
        delegation = self.open.get(key) or self.records.load(key)
        if delegation is None or delegation.parent != self.mailbox.address:
            return
        if delegation.pool and self.remote.takes(delegation, reply):
            inbound.handled = True
            return
        answered: list[Task] = delegation.answered_by(reply.sender, reply.in_reply_to)
        for task in answered:
            task.status = reply.status if reply.status in STATUSES else "done"
            task.envelope, task.ended_at = inbound.path, time.time()
        for task in answered[:-1]:
            task.told = task.news  # One reply to several tasks is shown once, under the last.
        # Not only the newly answered: a broker may have died between recording and acknowledging.
        if any(task.envelope == inbound.path for task in delegation.tasks):
            self.save(delegation)
            inbound.handled = True

    async def _declare_gone(self, delegation: Delegation) -> None:
        place, latest = delegation.place, delegation.task
        if not delegation.unfinished or self.starter.reopen(delegation):
            return
        screen = await places.last_lines(self.records, delegation)
        if delegation.task is not latest or not delegation.unfinished:
            return
        for task in delegation.unfinished:
            task.vanished, task.note, task.ended_at = True, screen, time.time()
        self.save(delegation)
        if place:
            with suppress(tmux.Unreachable):
                await places.end(place, delegation.id)

    def _tell_who_needs_a_person(self) -> None:
        for delegation in self.running if self.connection else ():
            report = views.activity(self.records, delegation)
            is_new = self._told_needs_person.get(delegation.id) != report.since
            if self.connection and report.activity == "waiting-for-person" and is_new:
                self._told_needs_person[delegation.id] = report.since
                self.connection.notify(
                    texts.needs_person(delegation.name, delegation.id), "warning"
                )

    def _follow_up(self) -> None:
        """Make the watches, the poll, the queue and the conversation agree with the records."""
        places_now = {(one.id, one.place.pid): one.place for one in self.running if one.place}
        for key in self._exit_watches.keys() - places_now.keys():
            self._exit_watches.pop(key).cancel()
        for key in places_now.keys() - self._exit_watches.keys():
            self._exit_watches[key] = self._background_tasks.start(
                self._notice_exit(places_now[key])
            )
        if places_now:
            self._check_after(POLL)
        self.remote.follow()
        self.starter.advance()
        self.tell()
        self.changed.fire()
        self._on_change()

    async def _notice_exit(self, place: Place) -> None:
        await process_exit(place.pid, place.started or "")
        self._check_after(0)

    def tell(self) -> None:
        if self.announcer.conversation is not None:
            self._background_tasks.start(self.announcer.announce(self.open.values()))

    def _check_after(self, seconds: float) -> None:
        loop = asyncio.get_running_loop()
        if self._poll and self._poll.when() <= loop.time() + seconds:
            return
        if self._poll:
            self._poll.cancel()
        self._poll = loop.call_later(seconds, self._on_poll)

    def _on_poll(self) -> None:
        self._poll = None
        if self.running:
            self.keepalive_tasks.start(self.check())
            self._check_after(POLL)
