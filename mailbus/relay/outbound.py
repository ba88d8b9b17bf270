"""From the outbox to JetStream. Mail leaves the outbox only once the server has it."""

import asyncio
import os
from collections import defaultdict
from contextlib import closing, suppress

from mailbus import delivery, watch
from mailbus.errors import Refused, explain, suggest
from mailbus.inbox import Inbox, Mail, Warn
from mailbus.mailbox import batches
from mailbus.relay import directory, frames, names
from mailbus.relay.connection import FAILURES, Denied, NatsConnection
from mailbus.relay.offers import Claims
from mailbus.store import Store, milliseconds_in

_ANY_REMOTE_ADDRESS = "@"
_BATCH = 96  # With the receiving side's files, under the 256 that macOS allows a process.


class Outbound:
    def __init__(self, store: Store, nats: NatsConnection, warn: Warn) -> None:
        self._store, self._nats, self._warn = store, nats, warn
        self._addressed: set[str] = {nats.node}

    async def run(self) -> None:
        woken = asyncio.Event()
        with closing(watch.InboxWatch(self._store.outbox, watch.setter(woken))) as watcher:
            while True:
                woken.clear()
                pause = watcher.renew()
                try:
                    await self._drain()
                except FAILURES as error:
                    # Such as a full server, which taking our own mail may be what empties.
                    self._warn(f"Mail waits in the outbox: {explain(error)}")
                    await asyncio.sleep(1)
                    continue
                with suppress(TimeoutError):
                    async with asyncio.timeout(pause):
                        await woken.wait()

    async def _drain(self) -> None:
        outbox = Inbox(self._store, _ANY_REMOTE_ADDRESS, self._warn)
        with closing(batches(outbox.claim_all(), _BATCH)) as waiting:
            for batch in waiting:
                by_node = defaultdict(list)
                for mail in batch:
                    by_node[mail.envelope.to.partition("@")[2]].append(mail)
                sends = (self._send(node, mails) for node, mails in by_node.items())
                # Each ends before any is tried again, so a node gets one frame at a time.
                for error in filter(None, await asyncio.gather(*sends, return_exceptions=True)):
                    raise error

    async def _send(self, node: str, mails: list[Mail]) -> None:
        pool = names.pool_of(node)
        try:
            names.check_name(pool or node, "node")
        except Refused as refusal:
            return self._give_back(mails, refusal)
        try:
            await (self._offer(pool, mails) if pool else self._post(node, mails))
        except Denied as denial:
            self._give_back(mails, denial)

    async def _post(self, node: str, mails: list[Mail]) -> None:
        frame = b"".join(
            frames.line(mail.envelope, milliseconds_in(os.path.basename(mail.path)))
            for mail in mails
        )
        for data, headers in frames.split(frame, self._nats.part_size):
            await self._nats.store("mail", node, data, headers)
        if node not in self._addressed:
            self._addressed.add(node)
            if node not in (known := directory.nodes(self._store)):
                hint = suggest(node, known)
                self._warn(f"Mail for {node} waits on the server until that node joins.{hint}")

    async def _offer(self, pool: str, tasks: list[Mail]) -> None:
        for task in tasks:
            key = task.envelope.to.partition("@")[0]
            offer = Claims(self._store, self._warn).attach_task(key, task.path)
            if offer is None:
                self._give_back([task], Refused("A pool takes only tasks: delegate --on POOL."))
            elif offer.is_open:
                ticket = frames.line(task.envelope._replace(body=offer.agent))
                await self._nats.store("pool", pool, ticket, {})

    def _give_back(self, mails: list[Mail], refusal: Refused) -> None:
        for mail in mails:
            self._warn(f"{mail.path} was not sent to {mail.envelope.to}: {refusal}")
        returned = [mail.envelope for mail in mails if mail.envelope.kind != "reply"]
        bounces = [frames.bounce(one, str(refusal)) for one in returned if "@" not in one.sender]
        delivery.deliver(self._store, bounces, maybe_sent=True)
