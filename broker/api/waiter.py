"""Waiting for outcomes, through a broker that is killed, stopped or crowded."""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress

from broker.api.shell import Shell
from broker.caller import Caller
from broker.delegation import protocol
from broker.delegation.protocol import Outcome, Request, Status, Waited
from broker.rpc.client import BrokerSilent
from mailbus.errors import Disconnected

_POLL = 1.0
_POLL_AMONG_SEVERAL = 0.05
_LATE_BY = 0.25  # How far past its time a wait may run, for an answer that is on its way.
_LEAST_PATIENCE = 1.5
_LONGEST_PATIENCE = 30.0
_STAY_AWAY = 4.0
_TAKE_UP_PATIENCE = 300.0


class Waiter:
    """`on_waiting` hears how each unfinished task stands. `caller` is lent to a stalled queue."""

    def __init__(
        self, shell: Shell, caller: Callable[[], Caller], on_waiting: Callable[[Status], None]
    ) -> None:
        self._shell, self._caller, self._on_waiting = shell, caller, on_waiting
        self._tried_to_take_up: set[str] = set()
        self._has_named_silence = False

    def first(self, parents: Mapping[Request, str], deadline: float) -> Waited | None:
        """The first of these tasks to end, or None at the deadline, on the monotonic clock."""
        groups: dict[str, list[Request]] = {}
        for request, parent in parents.items():
            groups.setdefault(parent, []).append(request)
        step = 0.0  # The first look is at once, in case the queue needs taking up.
        while True:
            for parent, requests in groups.items():
                try:
                    if (waited := self._wait(parent, requests, step, deadline)).outcome:
                        return waited
                except BrokerSilent as silence:
                    if not self._has_named_silence:
                        self._shell.warn(str(silence))
                    self._has_named_silence = True
            if time.monotonic() >= deadline:
                return None
            step = _POLL if len(groups) == 1 else _POLL_AMONG_SEVERAL

    def collect(self, outcome: Outcome, news: str) -> None:
        """Say that an outcome has been passed on, so that it is not shown again."""
        request, is_ours = (
            Request(outcome.id, outcome.request_id),
            outcome.parent == self._shell.address,
        )
        with suppress(Disconnected):
            asked = protocol.Collect(request, news, is_ours)
            self._shell.ask(outcome.parent, protocol.COLLECT, asked, patience=5)

    def _wait(self, parent: str, requests: list[Request], step: float, deadline: float) -> Waited:
        shell, stamps = self._shell, self._stamps(requests)
        asked = protocol.Wait(requests, max(0, min(step, deadline - time.monotonic())))
        patience = _patience(deadline, _LONGEST_PATIENCE)
        waited = shell.ask(
            parent, protocol.WAIT, asked, patience=patience, attend=parent == shell.address
        )
        stalled = {status.id for status in waited.waiting if status.stalled}
        untried = stalled - self._tried_to_take_up
        self._tried_to_take_up -= {request.id for request in requests} - stalled
        self._tried_to_take_up |= stalled
        if untried:
            look, patience = protocol.Look(sorted(untried)), _patience(deadline, _TAKE_UP_PATIENCE)
            for remark in shell.ask(
                parent, protocol.TAKE_UP, look, patience=patience, caller=self._caller()
            ):
                shell.warn(remark)
            return Waited()
        for status in waited.waiting:
            self._on_waiting(status)
        if waited.is_crowded:
            shell.hang_up(parent)
            come_back = min(deadline, time.monotonic() + _STAY_AWAY)
            while time.monotonic() < come_back and self._stamps(requests) == stamps:
                time.sleep(0.1)
        return waited

    def _stamps(self, requests: list[Request]) -> list[int]:
        return [self._shell.records.stamp(request.id) for request in requests]


def _patience(deadline: float, longest: float) -> float:
    return min(max(deadline - time.monotonic() + _LATE_BY, _LEAST_PATIENCE), longest)
