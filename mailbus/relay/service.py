"""One root's relay."""

import asyncio
from collections.abc import AsyncIterator, Coroutine
from contextlib import suppress
from typing import Any

import filelock

from mailbus import files
from mailbus.errors import BadEnvelope, MailbusError, Refused, explain
from mailbus.inbox import Warn
from mailbus.relay import access, directory, inbound, names
from mailbus.relay.access import Access
from mailbus.relay.connection import FAILURES, Msg, NatsConnection, stay_connected
from mailbus.relay.directory import RelayCard, WorkerCard
from mailbus.relay.offers import ANYONE_THERE, Claims
from mailbus.relay.outbound import Outbound
from mailbus.store import Store


class Relay:
    def __init__(self, store: Store, way_in: Access, exposed: frozenset[str], warn: Warn) -> None:
        self._store, self._access, self._exposed = store, way_in, exposed
        self._say, self._last_said = warn, ""

    async def run(self) -> None:
        store = self._store
        files.make_folder(store.own("relay"))
        lock = filelock.FileLock(store.own("relay", "lock"), mode=0o600)
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            raise Refused(f"A relay already runs for {store.root}. Stop that one first.") from None
        try:
            for folder in (store.outbox, *map(store.folder, self._exposed)):
                store.create(folder)
            access.record(store, self._access)
            await stay_connected(self._access, self._join, self._warn)
        finally:
            lock.release()

    async def _join(self, nats: NatsConnection) -> list[Coroutine[Any, Any, None]]:
        with suppress(*FAILURES):
            await nats.ask("offer", nats.node, ANYONE_THERE, patience=2)
            raise Refused(f"Another relay has joined as {nats.node}. Choose another --node.")
        cards, questions = await nats.listen("card", "all"), await nats.listen("offer", nats.node)
        # After a crash, the server's note of what we have had can disagree with what it stores.
        await nats.rewind("mail", nats.node)
        mail = await nats.queue("mail", nats.node, **inbound.CONSUMER)
        claims = Claims(self._store, self._warn)
        sending = Outbound(self._store, claims, nats, self._warn)
        receiving = inbound.Inbound(
            self._store, self._exposed, claims, sending.take_receipt, self._warn
        )
        exposed = ", ".join(sorted(self._exposed)) or "nothing"
        self._warn(f"Joined {self._access.url} as {nats.node}, exposing {exposed}.")
        return [
            self._announce(nats),
            self._keep_access_recorded(),
            self._read_cards(nats, cards, sending),
            self._answer_workers(nats, questions, claims),
            receiving.run(mail),
            receiving.send_receipts(nats),
            sending.run(),
        ]

    async def _announce(self, nats: NatsConnection) -> None:
        is_new = True
        while True:
            await self._tell_card(nats, is_new=is_new)
            is_new = False
            await asyncio.sleep(directory.ANNOUNCE_EVERY)

    async def _tell_card(self, nats: NatsConnection, *, is_new: bool) -> None:
        await nats.tell("card", "all", RelayCard(sorted(self._exposed), is_new).encode())

    async def _keep_access_recorded(self) -> None:
        """A worker that finds the record damaged sets it aside, and needs a new one."""
        while True:
            await asyncio.sleep(1)
            if not access.is_recorded(self._store):
                with suppress(OSError):
                    access.record(self._store, self._access)

    async def _read_cards(
        self, nats: NatsConnection, cards: AsyncIterator[Msg], sending: Outbound
    ) -> None:
        async for message in cards:
            try:
                node, card = names.sender_of(message.subject), directory.read_card(message.data)
                sending.hear(node, card)
                if isinstance(card, WorkerCard):
                    directory.note_worker(self._store, card.pool)
                elif node != nats.node:
                    directory.note_relay(self._store, node, card)
                    if card.is_new:
                        await self._tell_card(nats, is_new=False)
            except (BadEnvelope, MailbusError, OSError) as error:
                self._warn(f"Ignored a message on {message.subject}: {explain(error)}")

    async def _answer_workers(
        self, nats: NatsConnection, questions: AsyncIterator[Msg], claims: Claims
    ) -> None:
        async for question in questions:
            try:
                node = names.sender_of(question.subject)
                # Else the asker could have us publish, in our own name, wherever it liked.
                if not question.reply.startswith(f"{names.inbox_prefix(node)}."):
                    raise BadEnvelope("its answer would not go to its sender")
                await question.respond(claims.answer(node, question.data, nats.part_size))
            except (BadEnvelope, MailbusError, OSError) as error:
                self._warn(f"Ignored a message on {question.subject}: {explain(error)}")

    def _warn(self, warning: str) -> None:
        """A lasting trouble is not repeated."""
        if warning != self._last_said:
            self._say(warning)
        self._last_said = warning
