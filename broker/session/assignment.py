"""The delegate's side: taking the task, reporting activity, the deadline and auto-exit.

A session is a delegate because a launch record has its address, and never because of a variable.
"""

import asyncio
import os
import time
from contextlib import suppress
from typing import TYPE_CHECKING

from broker import hosts
from broker.background import Tasks
from broker.caller import Caller
from broker.delegation import texts
from broker.delegation.model import Activity, Delegation
from broker.delegation.records import Records, Report
from broker.placements import tmux
from broker.rpc import client, endpoint
from broker.session.auto_exit import AutoExit
from mailbus import hooks
from mailbus.errors import MailbusError, Refused
from mailbus.mailbox import Mailbox
from mailbus.processes import end_group
from mailbus.tools import Command

if TYPE_CHECKING:
    from broker.session.session import Session

_SLOW_START = 30.0
_GRACE = 5.0  # For the host to stop by itself at the deadline.
_STAYS = "This window is yours now, and will stay open. /auto-exit lets it close by itself again."


class Assignment:
    def __init__(
        self, mailbox: Mailbox, bus: hooks.Bus, keepalive_tasks: Tasks, record: Delegation
    ) -> None:
        self._mailbox, self._bus, self._keepalive_tasks, self._record = (
            mailbox,
            bus,
            keepalive_tasks,
            record,
        )
        self._records = Records(mailbox.store)
        self._session: Session | None = None
        self._report = self._saved_report()
        self._slow_start: asyncio.TimerHandle | None = None
        self._auto_exit = AutoExit(record.auto_exit, self._report.taken_over)
        self._requests: set[str] = set()
        self._deadline: asyncio.TimerHandle | None = None
        self._has_overrun = False
        self._pane_is_kept = True
        bus.on(hooks.INBOUND, self._take_task)
        self._adopt_unfinished()

    @classmethod
    def of(cls, mailbox: Mailbox, bus: hooks.Bus, keepalive_tasks: Tasks) -> "Assignment | None":
        record = Records(mailbox.store).load(mailbox.address)
        return cls(mailbox, bus, keepalive_tasks, record) if record else None

    @property
    def only_to(self) -> str:
        return self._record.parent if self._record.is_restricted else ""

    def expect_host(self) -> None:
        """A host that is held at a dialog before it attaches cannot say so itself."""
        caller = Caller(self._record.cwd, dict(os.environ))
        asks = hosts.get(self._record.host).asks_before_starting(caller)
        self._slow_start = asyncio.get_running_loop().call_later(
            0 if asks else _SLOW_START, self.report, "waiting-for-person"
        )

    def attach(self, session: "Session") -> None:
        if self._slow_start:
            self._slow_start.cancel()
        self._session = session
        self._adopt_unfinished()
        for task in self._record.tasks:
            if task.closed or task.status:  # Nobody waits for these, whatever we once owed.
                session.mail.ledger.owed.debts.pop(task.request_id, None)
        self._report = self._saved_report()
        self._report.session_file = session.file or self._report.session_file
        self._report.exiting = False
        if self._slow_start:
            self._report.activity, self._slow_start = "starting", None
        self._auto_exit = AutoExit(self._record.auto_exit, self._report.taken_over)
        self._pane_is_kept = True
        self._save()

    def detach(self, *, for_another_session: bool) -> None:
        self._session = None
        if for_another_session and self._requests:
            self.report("waiting-for-person")  # Only they can bring this session back.
        elif not self._report.exiting:
            self.report("idle")

    def commands(self) -> list[Command]:
        about = "Let this window close by itself once its task is answered (or: /auto-exit off)"
        return [Command("auto-exit", about, self._auto_exit_command)]

    def report(self, activity: Activity) -> None:
        if activity == self._report.activity:
            return
        self._report.activity, self._report.since = activity, time.time()
        self._save()
        if activity == "waiting-for-person":
            self._keepalive_tasks.start(asyncio.to_thread(self._nudge_parent))

    def note_file(self, file: str | None) -> None:
        self._report.session_file = file
        self._save()

    def take_over(self) -> None:
        if self._auto_exit.take_over() and self._session:
            self._session.connection.notify(_STAYS)
        self._save()

    def overrun(self) -> str:
        """If the run that is settling was stopped by the deadline, the reason to give."""
        overran, self._has_overrun = self._has_overrun, False
        return texts.overran(self._record.deadline or 0) if overran else ""

    async def run_ended(self, status: str) -> None:
        """A run has settled, and its answers are on disk."""
        if not (session := self._session):
            return
        await session.mail.catch_up()
        turns, ledger = session.conversation.turns, session.mail.ledger
        self._requests = {
            r for r in self._requests if ledger.is_owed(r) or r in session.conversation
        }
        if status == "stopped":
            self.take_over()
        if turns.running or turns.waking:
            return
        self.report("waiting-for-person" if self._requests and status == "stopped" else "idle")
        if not self._requests:
            self._disarm()
            await self._keep_pane(False)
        has_work = bool(self._requests) or turns.running or turns.waking or turns.wants_a_run
        if self._auto_exit.run_ended(status, has_work=has_work):
            await self._exit(session)

    async def _exit(self, session: "Session") -> None:
        self._report.exiting = True
        self._save()
        if not await session.connection.quit():
            self._report.exiting = False
            if not session.conversation.turns.running:
                self.take_over()
            self._save()

    async def _auto_exit_command(self, line: str) -> str:
        if line.strip() not in ("", "on", "off"):
            raise Refused("Use /auto-exit, or /auto-exit off.")
        self._auto_exit.hand_back(enabled=line.strip() != "off")
        self._save()
        if not self._auto_exit.enabled:
            return "Auto-exit is off: this window will stay open."
        return "Auto-exit is on: this window will close after its next completed run."

    def _take_task(self, inbound: hooks.Inbound) -> None:
        request = inbound.envelope
        if inbound.handled or request.kind != "request" or request.sender != self._record.parent:
            return
        self._reload()
        task = next((one for one in self._record.tasks if one.request_id == request.id), None)
        if task and (task.closed or task.status):
            inbound.handled = True  # It ended before it ever reached us, so it must not run now.
            return
        inbound.prompt = texts.task_prompt(request)
        self._begin(request.id, (task and task.launched_at) or time.time())
        self._keepalive_tasks.start(self._keep_pane(True))

    def _adopt_unfinished(self) -> None:
        self._reload()
        for task in self._record.unfinished:
            if task.launched_at:
                self._begin(task.request_id, task.launched_at)

    def _begin(self, request_id: str, at: float) -> None:
        self._requests.add(request_id)
        if self._record.deadline and not self._deadline:
            left = at + self._record.deadline - time.time()
            self._deadline = asyncio.get_running_loop().call_later(left, self._at_deadline)

    def _disarm(self) -> None:
        if self._deadline:
            self._deadline.cancel()
        self._deadline = None

    def _at_deadline(self) -> None:
        self._deadline = None
        self._keepalive_tasks.start(self._stop_at_deadline())

    async def _stop_at_deadline(self) -> None:
        session = self._session
        if session and session.mail.ledger.unsent:
            return  # It finished in time, and its answer waits at the fence.
        was_running = session is not None and session.conversation.turns.running
        if session and was_running:
            self._has_overrun = True
            session.connection.abort()
            await session.wait_until(lambda: not self._has_overrun, _GRACE)
            if not self._has_overrun:
                return
        # It never began, is held after a stop, or will not stop.
        is_held = session and not was_running and self._report.activity != "starting"
        requests, self._requests = sorted(self._requests), set()
        reason = texts.overran(self._record.deadline or 0)
        self._bus.emit(hooks.REPLY, hooks.Reply(self._record.parent, requests, reason, "failed"))
        await self._keep_pane(False)
        if not is_held and (place := self._record.place):
            await end_group(place.pid, place.started)

    async def _keep_pane(self, keep: bool) -> None:
        place = self._record.place
        if keep != self._pane_is_kept and place and place.socket:
            self._pane_is_kept = keep
            with suppress(tmux.Unreachable):
                await tmux.keep_after_exit(place, self._record.id, keep)

    def _nudge_parent(self) -> None:
        """A hint that may be lost: the parent's poll reads the report anyway."""
        with suppress(MailbusError, OSError):
            path = endpoint.socket_path(self._mailbox.store, self._record.parent)
            if connection := client.greeted(path, 1.0):
                with connection:
                    connection.sendall(b'{"call": "check"}\n')

    def _saved_report(self) -> Report:
        """The report outlives a killed broker, and the parent renews it for each launch."""
        return self._records.report_of(self._record.id) or Report()

    def _reload(self) -> None:
        self._record = self._records.load(self._record.id) or self._record

    def _save(self) -> None:
        self._report.taken_over = self._auto_exit.taken_over
        with suppress(OSError):  # Only a report: a full disk must not stop the work.
            self._records.save_report(self._record.id, self._report)
