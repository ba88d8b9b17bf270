"""The ways in which Pi's connection differs from the plain one."""

import asyncio

from msgspec import Struct

from broker.caller import Caller
from broker.delegation.spec import Launch
from broker.hosts.findings import version_in
from broker.hosts.pi import power
from broker.power import Power
from broker.session.connection import HostConnection, inbound_as_dict
from broker.session.protocol import CannotStart
from mailbus import hooks, ids
from mailbus.errors import Disconnected, Refused
from mailbus.session.conversation import Shown
from mailbus.session.turns import How, Item


class _Launched(Struct):
    args: list[str] | None = None
    env: dict[str, str] | None = None


class PiConnection(HostConnection):
    async def show(self, how: How, items: list[Item]) -> Shown | CannotStart:
        if (
            how is How.WAKE
            and version_in(self.version) < (1, 2)
            and not any(i.as_prompt for i in items)
        ):
            # There, a run that only a custom message starts has no system prompt.
            key = ids.new_id()
            text = f"[mailbox] Go on from what has just arrived above. ({key})"
            items = [*items, Item(key, text, "", as_prompt=True)]
        return await super().show(how, items)

    def power_of(self, caller: Caller) -> Power:
        return power.of_session(caller.facts)

    async def emit_inbound(self, mail: list[hooks.Inbound]) -> None:
        await asyncio.gather(*map(self._emit_one, mail))

    async def emit_launch(self, launch: Launch) -> None:
        before = {"args": launch.args, "env": launch.env, "agent": launch.agent}
        after = await self._insist("launch", _Launched, **before)
        launch.args, launch.env = after.args or launch.args, after.env or launch.env

    async def _emit_one(self, inbound: hooks.Inbound) -> None:
        while True:
            try:
                inbound.handled |= await self._insist("inbound", bool, **inbound_as_dict(inbound))
            except Refused as refusal:
                self.notify(f"mailbus: Pi's extensions did not hear of mail: {refusal}", "warning")
            except Disconnected:
                if self.peer.closed.is_set():
                    raise
                continue  # Pi is only suspended, and a listener may yet take this mail.
            return
