"""The delegation calls of one connection to the broker, as the command line makes them."""

import asyncio
from collections import Counter
from contextlib import suppress
from typing import Any

from broker.caller import Caller
from broker.delegation import places, views
from broker.delegation.model import Delegation
from broker.delegation.parameters import LAUNCH
from broker.delegation.supervisor import Supervisor
from broker.rpc.wire import Handler
from mailbus.tools import read_arguments


class DelegationCalls:
    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self._attended: set[str] = set()
        self._has_left = False

    def calls(self) -> dict[str, Handler]:
        return {
            "delegate": self._delegate,
            "resume": self._resume,
            "status": self._supervisor.statuses,
            "wait": self._wait,
            "collected": self._collected,
            "close": self._close,
            "closable": self._closable,
            "check": lambda: self._supervisor.keepalive_tasks.finish(self._supervisor.check()),
            "hand_over": self._supervisor.starter.hand_over,
        }

    def leave(self) -> None:
        """The client has gone. What it did not collect goes to the conversation after all."""
        self._has_left = True
        self._supervisor.announcer.attended -= Counter(self._attended)
        self._supervisor.tell()

    def _attend(self, delegation: Delegation) -> None:
        if not self._has_left and delegation.id not in self._attended:
            self._attended.add(delegation.id)
            self._supervisor.announcer.attended[delegation.id] += 1

    async def _delegate(self, asked: dict[str, Any], caller: dict[str, Any], attend: bool) -> Any:
        start = self._supervisor.starter.start(
            read_arguments(LAUNCH, asked), Caller(**caller), self._attend if attend else None
        )
        return self._supervisor.receipt(await self._supervisor.keepalive_tasks.finish(start))

    async def _resume(self, id: str, task: str, caller: dict[str, Any], attend: bool) -> Any:
        resume = self._supervisor.starter.resume(
            id, task, Caller(**caller), self._attend if attend else None
        )
        return self._supervisor.receipt(await self._supervisor.keepalive_tasks.finish(resume))

    async def _close(self, id: str) -> Any:
        return await self._supervisor.keepalive_tasks.finish(
            self._supervisor.close(self._supervisor.find(id))
        )

    async def _closable(self) -> list[str]:
        """Those that are unfinished or still have a pane, queued ones first so that none starts."""
        supervisor = self._supervisor
        ids = supervisor.records.ids_of(supervisor.mailbox.address)
        every = [supervisor.open.get(one) or supervisor.records.load(one) for one in ids]
        delegations = [one for one in every if one and not one.task.closed]
        present = await places.still_there(delegations)
        return [one.id for one in reversed(delegations) if one.unfinished or one.id in present]

    async def _wait(self, ids: list[str], seconds: float, attend: bool) -> dict[str, Any]:
        """The outcome of the first to have ended, or else after that long, how the first stands."""
        supervisor = self._supervisor

        def ended() -> list[str]:
            return [i for i in ids if i not in supervisor.open or supervisor.open[i].task.has_ended]

        for delegation_id in ids if attend else ():
            self._attend(supervisor.find(delegation_id))
        supervisor.bus.scan()
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await supervisor.changed.until(ended)
        if not ended():
            return {"waiting": supervisor.status(supervisor.open[ids[0]])}
        first = min(map(supervisor.find, ended()), key=lambda one: one.task.ended_at or 0)
        return {"outcome": await views.outcome(supervisor.records, first, first.task)}

    def _collected(self, id: str, request_id: str) -> None:
        delegation = self._supervisor.find(id)
        for task in delegation.tasks:
            if task.request_id == request_id and task.is_untold:
                self._supervisor.announcer.mark_told(delegation, task, task.news)
