"""Takes tasks in: a new delegation's, a further one, and those that a lost broker left queued."""

import asyncio
import os
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import reduce
from operator import and_

from msgspec.structs import replace

from broker.background import Signal
from broker.caller import Caller
from broker.delegation import consent, events, launch, naming
from broker.delegation.attached import Attached
from broker.delegation.book import Book, now
from broker.delegation.launch import Plan, Planner
from broker.delegation.model import Delegation, Limits, Owner, Task
from broker.delegation.protocol import Delegate, Request, Resume
from broker.delegation.records import Records
from broker.delegation.spec import LAUNCH
from broker.delegation.starter import Starter
from broker.placements.pool import PoolPlacement
from broker.workspace import worktree
from mailbus import files, hooks, presence, settings
from mailbus.errors import MailbusError, Refused, explain
from mailbus.mailbox import Mailbox

_LISTENERS_SECONDS = 10.0
_EXIT_NOTICED_WITHIN = 10.0

# Hears of a task before it can have an outcome.
OnTask = Callable[[Request], None]


class Intake:
    def __init__(
        self,
        mailbox: Mailbox,
        bus: hooks.Bus,
        book: Book,
        records: Records,
        planner: Planner,
        starter: Starter,
        pool: PoolPlacement,
        attached: Attached,
        changed: Signal,
    ) -> None:
        self._mailbox, self._bus, self._book, self._records = mailbox, bus, book, records
        self._planner, self._starter, self._pool = planner, starter, pool
        self._attached, self._changed = attached, changed
        self._one_at_a_time = asyncio.Lock()  # For delegations that exist already.
        self._refused: set[str] = set()

    def cannot_start(self, delegation: Delegation) -> bool:
        """Whether it is stalled, and its own session has failed to take it up."""
        return delegation.id in self._refused and self._starter.is_stalled(delegation)

    async def delegate(
        self,
        asked: Delegate,
        caller: Caller,
        on_task: OnTask,
        owner: Owner | None,
        *,
        is_typed: bool,
    ) -> Request:
        naming.check_may_delegate(self._records, self._mailbox.address, caller.env)
        draft, prompt, notices = await self._planner.draft(asked, caller, is_typed=is_typed)
        is_a_shells = not owner and not self._has_session()
        draft = replace(draft, owner=owner, scope=draft.checkout if is_a_shells else "")
        limits = self._planner.limits_of(caller, draft)
        plan = None if draft.pool else await self._planner.plan(draft, caller, limits)
        try:
            # The record comes first, so that a crash leaves nothing that nobody knows of.
            self._records.save(draft, durable=draft.worktree is not None)
            if plan:
                await self._furnish(draft, prompt, caller)
                limits = await self._emit_launch(plan, limits)
            else:
                self._pool.offer(draft.id, draft.agent)
            task = replace(self._send(draft, asked.task, limits, on_task), notices=notices)
            self._book.apply(draft.id, events.Asked(task, now()), must_save=True)
        except (MailbusError, OSError):
            await self._discard(draft)
            raise
        if plan:
            self._starter.supply(draft.id, plan)
        return Request(draft.id, task.request_id)

    async def resume(self, asked: Resume, caller: Caller, on_task: OnTask) -> Request:
        """Give a delegate a further task, reopening it if it has quit."""
        launch.check_task(asked.task)
        async with self._one_at_a_time:
            with self._records.locked(asked.id) as is_kept_from_prune:
                if not is_kept_from_prune and asked.id not in self._book.open:
                    raise naming.UnknownDelegation(asked.id)
                return await self._resume(await self._resumable(asked.id), asked, caller, on_task)

    async def take_up(self, caller: Caller, wanted: Collection[str] | None = None) -> list[str]:
        """Lend an environment to the stalled queue. Returns why any wanted task stays queued.

        The parent's session takes up all of it. A shell names the delegations that it waits for,
        and takes up those of its own checkout.
        """
        naming.check_may_delegate(self._records, self._mailbox.address, caller.env)
        is_parent, checkout = wanted is None, settings.checkout_of(caller.cwd)
        remarks = []
        async with self._one_at_a_time:
            stalled = [one for one in self._book.open.values() if self._starter.is_stalled(one)]
            is_wanted_here = any(d.id in (wanted or ()) and d.checkout == checkout for d in stalled)
            for delegation in sorted(stalled, key=lambda one: one.queued[0].sent_at):
                if not is_parent and not (is_wanted_here and delegation.checkout == checkout):
                    continue
                try:
                    plan, _ = await self._plan_queued(delegation, caller, is_parent=is_parent)
                except (MailbusError, OSError) as error:
                    if is_parent:
                        self._refused.add(delegation.id)
                    if wanted is None or delegation.id in wanted:
                        remarks.append(f"{delegation.name} stays queued: {explain(error)}")
                    continue
                if self._starter.is_stalled(self._book.get(delegation.id) or delegation):
                    self._starter.supply(delegation.id, plan)
        return remarks

    async def _resumable(self, key: str) -> Delegation:
        def is_up_to_date() -> bool:
            delegation = self._book.require(key)
            is_ending = delegation.to_end == "everything" or delegation.to_remove_worktree
            return not is_ending and (naming.has_process(delegation) or not delegation.running)

        if (delegation := self._book.require(key)).pool:
            raise Refused(f"{delegation.name} went to a pool, and takes no further task.")
        self._bus.scan()
        if not await self._changed.within(_EXIT_NOTICED_WITHIN, is_up_to_date):
            raise Refused(f"{delegation.name} is still being ended. Try again.")
        delegation = self._book.require(key)
        if delegation.running and not delegation.has_session:
            raise Refused(
                f"{delegation.name} is a command and still runs. Wait for its result first."
            )
        if not delegation.worktree and not os.path.isdir(delegation.cwd):
            raise Refused(f"The folder of {delegation.name}, {delegation.cwd}, no longer exists.")
        return delegation

    async def _resume(
        self, delegation: Delegation, asked: Resume, caller: Caller, on_task: OnTask
    ) -> Request:
        consent.check_again(delegation, caller.power, caller.env)
        limits, tree = self._planner.limits_of(caller, delegation), None
        if self._starter.is_stalled(delegation):
            is_parent = caller.host is not None
            plan, limits = await self._plan_queued(delegation, caller, is_parent=is_parent)
        elif delegation.queued:
            plan, limits = None, delegation.queued[0].limits  # It will start as was first planned.
        else:
            plan = await self._planner.plan(delegation, caller, limits)
            if delegation.worktree:
                tree = await worktree.restore(delegation.worktree, caller.env)
                os.makedirs(delegation.cwd, exist_ok=True)
            limits = await self._emit_launch(plan, limits)
        task = self._send(delegation, asked.task, limits, on_task)
        is_alive = naming.has_process(self._book.require(delegation.id))
        self._book.apply(delegation.id, events.Asked(task, now(), is_alive, tree))
        if plan:
            self._starter.supply(delegation.id, plan)
        return Request(delegation.id, task.request_id)

    async def _plan_queued(
        self, delegation: Delegation, caller: Caller, *, is_parent: bool
    ) -> tuple[Plan, Limits]:
        """A plan under the limits that were stored with the tasks, or narrower ones."""
        limits = reduce(and_, (task.limits for task in delegation.queued))
        if is_parent:
            limits &= self._planner.limits_of(caller, delegation)
        elif limits.parent_only:
            raise Refused(f"only its own session can start it. Resume {delegation.parent}.")
        await self._planner.check_can_take_up(delegation, caller)
        plan = await self._planner.plan(delegation, caller, limits)
        return plan, await self._emit_launch(plan, limits)

    async def _furnish(self, draft: Delegation, prompt: str, caller: Caller) -> None:
        files.replace(self._records.path(draft.id, "prompt.md"), prompt.encode(errors="replace"))
        if draft.worktree:
            await worktree.create(draft.worktree, caller.env)
            os.makedirs(draft.cwd, exist_ok=True)

    async def _discard(self, draft: Delegation) -> None:
        if self._records.is_stored(draft.id):
            self._book.adopt(draft)
            await self._changed.within(
                _EXIT_NOTICED_WITHIN, lambda: draft.id not in self._book.open
            )
        else:
            self._records.remove(draft)

    async def _emit_launch(self, plan: Plan, limits: Limits) -> Limits:
        """What a host's own listeners add may be a limit, and only that host can add it again."""
        payload = plan.launch
        self._bus.emit(LAUNCH, payload)
        before = list(payload.args), dict(payload.env)
        if host := self._attached.host:
            with suppress(MailbusError, TimeoutError):  # A listener cannot cancel the launch.
                await asyncio.wait_for(host.emit_launch(payload), _LISTENERS_SECONDS)
        is_changed = before != (payload.args, payload.env)
        return replace(limits, parent_only=limits.parent_only or is_changed)

    def _send(self, delegation: Delegation, text: str, limits: Limits, on_task: OnTask) -> Task:
        send = hooks.Send(delegation.address, text, task=True)
        self._bus.emit(hooks.SEND, send)
        if send.envelope is None:
            raise Refused(send.error or "Nothing provides message:send, so no task can be sent.")
        on_task(Request(delegation.id, send.envelope.id))
        return Task(send.envelope.id, time.time(), self._has_session(), limits)

    def _has_session(self) -> bool:
        """A session counts even while it is not attached, as when its broker has just died."""
        return presence.of(self._mailbox.store, self._mailbox.address) is not None
