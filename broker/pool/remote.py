"""A parent's delegations to pools. It works through the relay's files, and never the network."""

import asyncio
import time
import uuid
from typing import TYPE_CHECKING, Any, get_args

from broker.caller import Caller
from broker.delegation import launch
from broker.delegation.model import Activity, Delegation
from broker.delegation.records import Report
from mailbus import text
from mailbus.envelope import Envelope
from mailbus.errors import Refused
from mailbus.relay import names
from mailbus.relay.offers import VANISHED, Offer, Offers

if TYPE_CHECKING:
    from broker.delegation.supervisor import Supervisor

_POLL = 0.5
_UNKNOWN_AFTER = 5.0  # A worker is heard from every second.
_FOR_THE_PARENT_TO_CHOOSE = ("agent", "task", "on", "label")


class Remote:
    def __init__(self, supervisor: "Supervisor") -> None:
        self._supervisor, self._records = supervisor, supervisor.records
        self._offers = Offers(supervisor.mailbox.store)
        self._poll: asyncio.TimerHandle | None = None

    @property
    def unfinished(self) -> list[Delegation]:
        return [one for one in self._supervisor.open.values() if one.pool and one.unfinished]

    def offer(self, asked: dict[str, Any], caller: Caller) -> Delegation:
        """Check a new delegation. Its task can be taken once it is sent to its `address`."""
        from mailbus.relay import access

        launch.check_task(asked["task"])
        launch.check_options(asked)
        for name, value in asked.items():
            is_so_anyway = value is None or (name == "auto_exit" and value)
            if name not in _FOR_THE_PARENT_TO_CHOOSE and not is_so_anyway:
                raise Refused(f"A pool takes only an agent, a task and a label. Leave out {name}.")
        if caller.workspace:
            raise Refused("This session is sandboxed, so its delegates work on this machine.")
        if (agent := asked["agent"]) != text.one_line(agent):
            raise Refused(f"{agent!r:.80} cannot be an agent's name.")
        pool = names.check_name(asked["on"], "pool")
        mailbox, key = self._supervisor.mailbox, str(uuid.uuid4())
        access.check_has_joined(mailbox.store)
        self._offers.save(key, Offer(agent))
        name = f"{agent}-{asked['label'] or key[:8]}"
        return Delegation(key, mailbox.address, agent, name, "pool", "", time.time(), pool=pool)

    def withdraw(self, delegation: Delegation) -> None:
        """No worker can take it now, and one that has it closes it when it next reaches us."""
        self._offers.withdraw(delegation.id)
        self._learn(delegation)

    def is_silent(self, delegation: Delegation) -> bool:
        is_taken = delegation.node is not None and bool(delegation.unfinished)
        return is_taken and self._offers.silence(delegation.id) > _UNKNOWN_AFTER

    def follow(self) -> None:
        """Keep looking while any is unfinished. This keeps no broker alive."""
        if self.unfinished and not self._poll:
            self._poll = asyncio.get_running_loop().call_later(_POLL, self._on_poll)

    def check(self) -> None:
        for delegation in self.unfinished:
            self._learn(delegation)

    def takes(self, delegation: Delegation, reply: Envelope) -> bool:
        """Learn who may answer. True if this is that worker's word that there is no result."""
        self._learn(delegation)
        if not reply.extra.get(VANISHED) or reply.sender != delegation.address:
            return False
        for task in delegation.answered_by(reply.sender, reply.in_reply_to):
            task.vanished, task.ended_at = True, time.time()
            task.note = text.printable(reply.body[-8192:])
        self._supervisor.save(delegation)
        return True

    def _on_poll(self) -> None:
        self._poll = None
        self.follow()
        self.check()

    def _learn(self, delegation: Delegation) -> None:
        """Copy who took it, and what it is doing, from the offer into our records."""
        offer = self._offers.load(delegation.id)
        if offer is None or offer.node is None:
            return
        report = self._records.report_of(delegation.id) or Report()
        for activity in get_args(Activity):
            if offer.activity == activity != report.activity:
                self._records.save_report(delegation.id, Report(activity))
        if delegation.node is None:
            delegation.node, delegation.task.launched_at = offer.node, offer.taken_at
            self._supervisor.save(delegation)
