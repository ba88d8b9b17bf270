"""Whether the mail in a tool's return reached the model, which MCP does not say.

A return counts as received once the client makes another call, or stays for a moment, without
having cancelled it. Any other is offered again, marked.
"""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from broker.background import Tasks
from broker.hosts.mcp.cells import CellReturn, cell_of
from broker.rpc.channel import connected
from mailbus.errors import MailbusError
from mailbus.mailbox import to_stderr
from mailbus.session.frames import AGAIN
from mailbus.store import Store

_STAYS_FOR = 2.0
_POLL = 0.25


@dataclass
class Return:
    address: str
    text: str
    keys: list[str]
    is_confirmed: bool = False  # The broker has let go of its mail.
    to_cell: CellReturn | None = None

    @property
    def is_repeat(self) -> bool:
        return self.text.startswith(AGAIN)


class Receipts:
    """One client's returns that are still in doubt."""

    def __init__(self, store: Store, *, has_runs: bool) -> None:
        self._store, self._has_runs = store, has_runs
        self._in_doubt: dict[str, Return] = {}  # By the id of the call.
        self._watches = Tasks(to_stderr)

    async def returning(self, call_id: str, sent: Return, meta: Mapping[str, Any]) -> str:
        """Follow a return that has mail in it, and give the text to send."""
        self._in_doubt[call_id] = sent
        # Not a repeat: a script that never prints the stamp would be given it for ever.
        sent.to_cell = None if sent.is_repeat else CellReturn.to(meta)
        if self._has_runs or sent.to_cell:
            # A run's end would show unconfirmed mail again, and a cell may want to answer it now.
            await self._confirm(sent)
        else:
            self._watches.start(self._confirm_if_client_stays(call_id, sent))
        if not sent.to_cell:
            return sent.text
        if self._has_runs:
            self._watches.start(self._follow_to_turns_end(call_id, sent.to_cell))
        return f"{sent.text}\n{sent.to_cell.stamp}"

    async def cancelled(self, call_id: str) -> None:
        """The client gave up on a call, perhaps while its return was on the way."""
        # The broker offers again by itself what was never confirmed.
        if (sent := self._in_doubt.pop(call_id, None)) and sent.is_confirmed:
            await self._tell(sent.address, "offer_again", text=sent.text)

    async def called(self, tool: str, meta: Mapping[str, Any]) -> None:
        """The client has made another call, which has yet to go to the broker."""
        for call_id, sent in list(self._in_doubt.items()):
            if not sent.to_cell:
                self._in_doubt.pop(call_id, None)
                await self._confirm(sent)
            elif tool == "mailbus_wait" and cell_of(meta) != sent.to_cell.cell:
                await self._offer_unless_shown(call_id, sent.to_cell)

    async def client_left(self) -> None:
        """What it had just been given comes again, but once: some clients make one call a run."""
        self._watches.cancel()
        for sent in list(self._in_doubt.values()):
            if sent.is_repeat:
                await self._confirm(sent)

    async def _confirm_if_client_stays(self, call_id: str, sent: Return) -> None:
        await asyncio.sleep(_STAYS_FOR)
        if call_id in self._in_doubt:
            await self._confirm(sent)

    async def _follow_to_turns_end(self, call_id: str, to_cell: CellReturn) -> None:
        while not (to_cell.was_shown or to_cell.turn_is_over):
            await asyncio.sleep(_POLL)
            to_cell.catch_up()
        await self._offer_unless_shown(call_id, to_cell)

    async def _offer_unless_shown(self, call_id: str, to_cell: CellReturn) -> None:
        to_cell.catch_up()
        if to_cell.was_shown:
            self._in_doubt.pop(call_id, None)
        else:
            await self.cancelled(call_id)

    async def _confirm(self, sent: Return) -> None:
        if not sent.is_confirmed:
            sent.is_confirmed = True
            await self._tell(sent.address, "stored", keys=sent.keys)

    async def _tell(self, address: str, call: str, **args: Any) -> None:
        with suppress(MailbusError, OSError):  # An unheard receipt costs a marked repeat.
            async with connected(self._store, address) as broker:
                await broker.call(call, **args)
