"""The ways in which Pi's connection differs from the plain one."""

import asyncio

from broker.delegation.spec import Launch
from broker.hosts.findings import version_in
from broker.session.connection import HostConnection, inbound_as_dict
from mailbus import hooks, ids
from mailbus.session.conversation import Shown
from mailbus.session.turns import How, Item


class PiConnection(HostConnection):
    async def show(self, how: How, items: list[Item]) -> Shown:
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

    async def emit_inbound(self, mail: list[hooks.Inbound]) -> None:
        async def emit(inbound: hooks.Inbound) -> None:
            inbound.handled |= bool(await self.peer.call("inbound", **inbound_as_dict(inbound)))

        await asyncio.gather(*map(emit, mail))

    async def emit_launch(self, launch: Launch) -> None:
        after = await self.peer.call("launch", args=launch.args, env=launch.env, agent=launch.agent)
        if isinstance(after.get("args"), list) and after["args"]:
            launch.args = after["args"]
        if isinstance(after.get("env"), dict):
            launch.env = after["env"]
