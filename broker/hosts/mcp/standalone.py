"""An MCP client that is no host of ours gets a session here, for as long as it stays."""

import asyncio
import os
from contextlib import suppress
from typing import Any

from broker.hosts.mcp.server import serve_async
from broker.rpc.channel import connected
from broker.rpc.wire import Handler
from mailbus.errors import Disconnected
from mailbus.mailbox import Mailbox


async def serve(mailbox: Mailbox, caller: dict[str, Any]) -> None:
    attached = asyncio.Event()
    attaching = asyncio.create_task(_stay_attached(mailbox, caller, attached))
    ready = asyncio.create_task(attached.wait())
    await asyncio.wait([attaching, ready], return_when=asyncio.FIRST_COMPLETED)
    if attaching.done():
        attaching.result()  # Raises the reason.
    await serve_async(mailbox.store, lambda _meta: mailbox.address)


async def _stay_attached(mailbox: Mailbox, caller: dict[str, Any], attached: asyncio.Event) -> None:
    handlers: dict[str, Handler] = {
        "describe": lambda: caller,
        "notify": lambda text, level: mailbox.warn(text.removeprefix("mailbus: ")),
    }
    hello = {"host": None, "pid": os.getpid(), "caller": caller, "has_runs": False}
    while True:
        with suppress(Disconnected):
            async with connected(mailbox.store, mailbox.address, handlers) as broker:
                await broker.call("attach", address=mailbox.address, **hello)
                await broker.call("ready")
                attached.set()
                await broker.closed.wait()
        await asyncio.sleep(0.1)
