"""An asyncio connection to an address's broker, which is started if there is none."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress

from broker.rpc import client, wire
from mailbus.errors import MailbusError
from mailbus.store import Store

_NUDGE_SECONDS = 5.0


async def nudge(store: Store, address: str) -> None:
    """Have an address's broker look at its delegations now. It would soon do so anyway."""
    with suppress(MailbusError, OSError):
        async with asyncio.timeout(_NUDGE_SECONDS), connected(store, address) as broker:
            await broker.call("look")


@asynccontextmanager
async def connected(
    store: Store, address: str, handlers: Mapping[str, wire.Handler] | None = None
) -> AsyncIterator[wire.Peer]:
    connection = await asyncio.to_thread(client.connect, store, address)
    peer = wire.Peer(*await asyncio.open_unix_connection(sock=connection, limit=wire.MAX_LINE))
    peer.handlers |= handlers or {}
    serving = asyncio.create_task(peer.serve())
    try:
        yield peer
    finally:
        peer.close()
        serving.cancel()
