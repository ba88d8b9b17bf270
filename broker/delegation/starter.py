"""Takes a checked delegation from its task's mail to a running pane, through the queue."""

import asyncio
import os
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from broker import hosts
from broker.caller import Caller
from broker.delegation import launch, places
from broker.delegation.launch import Plan
from broker.delegation.model import Delegation, Task
from broker.delegation.records import Report
from broker.delegation.spec import LAUNCH
from broker.placements import launcher
from broker.rpc import endpoint
from broker.workspace import worktree
from mailbus import files, hooks, presence
from mailbus.errors import MailbusError, Refused, explain

if TYPE_CHECKING:
    from broker.delegation.supervisor import Supervisor

# Called with a delegation before it can have an outcome.
Attend = Callable[[Delegation], None] | None


class Starter:
    def __init__(self, supervisor: "Supervisor") -> None:
        self._supervisor = supervisor
        self._mailbox, self._records = supervisor.mailbox, supervisor.records
        self.queue: dict[str, tuple[Delegation, Plan]] = {}
        self._opening: dict[str, asyncio.Task[None]] = {}
        self._one_at_a_time = asyncio.Lock()
        self._for_launchers: dict[str, tuple[Delegation, Plan]] = {}
        # For a task sent to a live delegate, in case that was just quitting.
        self._spare_plans: dict[str, tuple[Delegation, Plan]] = {}
        self._resuming = asyncio.Lock()

    @property
    def is_busy(self) -> bool:
        return bool(self.queue or self._opening or self._for_launchers)

    async def start(
        self, asked: dict[str, Any], caller: Caller, attend: Attend = None
    ) -> Delegation:
        store, parent = self._mailbox.store, self._mailbox.address
        launch.check_not_a_delegate(self._records, parent, caller)
        if asked["on"]:
            return self._offer(asked, caller, attend)
        delegation, prompt, plan = await launch.prepare(store, parent, asked, caller)
        if delegation.worktree:
            await worktree.create(delegation.worktree, caller.env)
            os.makedirs(delegation.cwd, exist_ok=True)
        try:
            prompt_file = self._records.path(delegation.id, "prompt.md")
            files.replace(prompt_file, prompt.encode(errors="replace"))
            self._send(delegation, asked["task"], attend)
        except (MailbusError, OSError):
            self._records.remove(delegation)
            if delegation.worktree:
                await worktree.discard(delegation.worktree)
            raise
        await self._enqueue(delegation, plan)
        return delegation

    async def resume(
        self, typed: str, task: str, caller: Caller, attend: Attend = None
    ) -> Delegation:
        """Give a delegate a further task, reopening it if it has quit."""
        launch.check_task(task)
        async with self._resuming:
            delegation = self._supervisor.find(typed)
            if delegation.pool:
                raise Refused(f"{delegation.name} went to a pool, and takes no further task.")
            plan = await launch.plan(self._mailbox.store, delegation, caller)
            await self._supervisor.check()
            sighting = (await places.survey([delegation])).get(delegation.id, "gone")
            delegation = self._supervisor.find(delegation.id)
            _check_resumable(delegation, sighting)
            if sighting == "alive" and hosts.get(delegation.host).has_session:
                await self._emit_launch(plan)
                delegation = self._supervisor.find(delegation.id)
                self._send(delegation, task, attend).launched_at = time.time()
                self._spare_plans[delegation.id] = delegation, plan
                self._supervisor.save(delegation)
                return delegation
            if delegation.worktree:
                delegation.worktree = await worktree.restore(delegation.worktree, caller.env)
            self._send(delegation, task, attend)
            await self._enqueue(delegation, plan)
            return delegation

    def reopen(self, delegation: Delegation) -> bool:
        """Start a delegate again if it quit by itself just as a further task reached it."""
        report = self._records.report_of(delegation.id)
        if delegation.id not in self._spare_plans or not (report and report.exiting):
            return False
        delegation.task.launched_at = None
        self.queue[delegation.id] = self._spare_plans.pop(delegation.id)
        self._supervisor.save(delegation)
        return True

    async def withdraw(self, delegation: Delegation) -> None:
        """Take it out of the queue. If its window is opening, wait for that."""
        self.queue.pop(delegation.id, None)
        await self._finish_opening(delegation.id)

    def advance(self) -> None:
        """Fill the free places from the queue, and drop the plans that are no longer needed."""
        for plans in (self._for_launchers, self._spare_plans):
            for key in [key for key, (one, _) in plans.items() if one.task.has_ended]:
                del plans[key]
        taken = {one.id for one in self._supervisor.running_here} | self._opening.keys()
        while self.queue:
            delegation, plan = next(iter(self.queue.values()))
            if len(taken) >= plan.limit:
                return
            del self.queue[delegation.id]
            if not delegation.task.has_ended:
                taken.add(delegation.id)
                opening = self._supervisor.keepalive_tasks.start(self._open(delegation, plan))
                self._opening[delegation.id] = opening

    async def hand_over(self, id: str, pid: int) -> str:
        """Give a launcher its plan, once its pane is on record: no delegate runs unrecorded."""
        await self._finish_opening(id)
        delegation, plan = self._for_launchers.get(id, (None, None))
        if not (delegation and plan and delegation.place and delegation.place.pid == pid):
            raise Refused("That launch is off.")
        del self._for_launchers[id]
        return launcher.pack(plan.for_launcher(delegation))

    def _offer(self, asked: dict[str, Any], caller: Caller, attend: Attend) -> Delegation:
        delegation = self._supervisor.remote.offer(asked, caller)
        try:
            self._send(delegation, asked["task"], attend)
            self._records.save(delegation)
        except (MailbusError, OSError):
            self._records.remove(delegation)
            raise
        self._supervisor.save(delegation)
        return delegation

    def _send(self, delegation: Delegation, text: str, attend: Attend) -> Task:
        send = hooks.Send(delegation.address, text, task=True)
        self._supervisor.bus.emit(hooks.SEND, send)
        if send.envelope is None:
            raise Refused(send.error or "Nothing provides message:send, so no task can be sent.")
        # Not whether it is attached: it may be starting, or between two brokers.
        announce = presence.of(self._mailbox.store, self._mailbox.address) is not None
        delegation.tasks.append(Task(send.envelope.id, time.time(), announce))
        if attend:
            attend(delegation)
        return delegation.task

    async def _emit_launch(self, plan: Plan) -> None:
        self._supervisor.bus.emit(LAUNCH, plan.launch)
        if self._supervisor.connection:
            with suppress(MailbusError, TimeoutError):  # A listener cannot cancel the launch.
                await asyncio.wait_for(self._supervisor.connection.emit_launch(plan.launch), 10)

    async def _enqueue(self, delegation: Delegation, plan: Plan) -> None:
        await self._emit_launch(plan)
        self.queue[delegation.id] = delegation, plan
        try:
            self._supervisor.save(delegation)
        except OSError:
            delegation.task.closed = True
            raise
        await self._finish_opening(delegation.id)

    async def _finish_opening(self, delegation_id: str) -> None:
        """If its window is being opened, wait until that has succeeded or failed."""
        if opening := self._opening.get(delegation_id):
            await asyncio.wait([opening])

    async def _open(self, delegation: Delegation, plan: Plan) -> None:
        try:
            async with self._one_at_a_time:
                if delegation.task.has_ended:
                    return
                if delegation.place:
                    await places.end(delegation.place, delegation.id)  # Perhaps a dead pane.
                before = self._records.report_of(delegation.id)
                if before:
                    self._records.save_report(
                        delegation.id, Report(session_file=before.session_file)
                    )
                socket = endpoint.socket_path(self._mailbox.store, self._mailbox.address)
                delegation.place = await places.start(self._records, delegation, plan, socket)
            delegation.task.launched_at = time.time()
            self._supervisor.save(delegation)
            self._for_launchers[delegation.id] = delegation, plan
        except (MailbusError, OSError) as error:
            self._supervisor.never_started(delegation, explain(error))
        finally:
            del self._opening[delegation.id]
            self.advance()


def _check_resumable(delegation: Delegation, sighting: places.Sighting) -> None:
    if delegation.task.state() == "queued":
        raise Refused(f"{delegation.name} is still queued. Wait until it has started.")
    if sighting == "unknown":
        raise Refused(f"tmux could not be asked whether {delegation.name} still runs. Try again.")
    if delegation.unfinished and not hosts.get(delegation.host).has_session:
        raise Refused(f"{delegation.name} is a command and still runs. Wait for its result first.")
    if not delegation.worktree and not os.path.isdir(delegation.cwd):
        raise Refused(f"The folder of {delegation.name}, {delegation.cwd}, no longer exists.")
