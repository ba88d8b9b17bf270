"""From JetStream to the Maildirs. A message is acknowledged only once all of it is on disk."""

import asyncio
import hashlib
from collections.abc import AsyncIterator, Mapping

from mailbus import delivery, files, ids, store
from mailbus.envelope import Envelope
from mailbus.errors import BadEnvelope, MailbusError, Refused, explain
from mailbus.inbox import Warn
from mailbus.relay import frames, names
from mailbus.relay.connection import Msg
from mailbus.relay.offers import Claims
from mailbus.store import Store

# With one message out at a time, a redelivery cannot fall behind later mail.
CONSUMER = {"max_ack_pending": 1, "ack_wait": 2}


def set_aside(root: Store, subject: str, data: bytes, cause: object, warn: Warn) -> None:
    """Keep what came from the network and cannot be delivered."""
    path = root.own("relay", "bad", hashlib.sha256(data).hexdigest()[:32])
    files.replace(path, data)
    warn(f"Moved a bad message on {subject} to {path}: {str(cause).rstrip('.')}.")


class Inbound:
    def __init__(self, root: Store, exposed: frozenset[str], warn: Warn) -> None:
        self._store, self._exposed, self._warn = root, exposed, warn

    async def run(self, messages: AsyncIterator[Msg]) -> None:
        async for message in messages:
            try:
                self._take(message.subject, message.data, message.headers or {})
            except (MailbusError, OSError) as error:
                self._warn(f"Mail waits on the server: {explain(error)}")
                await asyncio.sleep(1)
            else:
                await message.ack()

    def _take(self, subject: str, data: bytes, headers: Mapping[str, str]) -> None:
        try:
            node = names.sender_of(subject)
        except Refused as refusal:
            return set_aside(self._store, subject, data, refusal, self._warn)
        parts = frames.Parts(self._store, node)
        try:
            frame = parts.add(data, headers)
        except BadEnvelope as cause:
            frame = None
            set_aside(self._store, subject, data, cause, self._warn)
        if frame is not None:
            self._deliver(subject, node, frame)
        return parts.clear()

    def _deliver(self, subject: str, node: str, frame: bytes) -> None:
        envelopes, bad, first_cause = [], [], None
        for line in frame.removesuffix(b"\n").split(b"\n"):
            try:
                envelopes.append(self._admit(*frames.read_line(line, node)))
            except BadEnvelope as cause:
                bad.append(line)
                first_cause = first_cause or cause
        if bad:
            set_aside(self._store, subject, b"\n".join(bad), first_cause, self._warn)
        for start in range(0, len(envelopes), delivery.BATCH):
            delivery.deliver(
                self._store, envelopes[start : start + delivery.BATCH], maybe_sent=True
            )

    def _admit(self, mail: Envelope, milliseconds: int) -> Envelope:
        """What to deliver for this mail: itself, or its bounce."""
        if mail.to not in self._exposed and not self._answers_ours(mail):
            problem = f"that node does not expose {mail.to}"
        elif self._id_is_taken(mail):
            problem = f"{mail.to} has other mail with the id {mail.id}"
        else:
            self._store.name(mail.id, milliseconds)  # Readers go by name, so this keeps the order.
            return mail
        if mail.kind == "reply":
            raise BadEnvelope(f"it is a reply from {mail.sender} that {mail.to} did not ask for")
        return frames.bounce(mail, f"{problem}.")

    def _id_is_taken(self, mail: Envelope) -> bool:
        """Two nodes may choose one id, and the second's mail would pass for a duplicate."""
        if ids.milliseconds_of(mail.id) is not None or not self._store.known_name(mail.id):
            return False
        boxes = [f"{self._store.folder(mail.to)}/{box}" for box in ("new", "cur")]
        path = self._store.find(mail.id, boxes, thorough=False)
        other = store.read_if_sound(path) if path else None
        return other is not None and other.sender != mail.sender

    def _answers_ours(self, reply: Envelope) -> bool:
        sent = [f"{self._store.folder(reply.to)}/sent"]
        for request_id in reply.in_reply_to if reply.kind == "reply" else ():
            path = self._store.find(request_id, sent, thorough=False)
            if path and (ours := store.read_if_sound(path)) and self._went_to(ours) == reply.sender:
                return True
        return False

    def _went_to(self, ours: Envelope) -> str:
        address, _, node = ours.to.partition("@")
        offer = Claims(self._store, self._warn).load(address) if names.pool_of(node) else None
        return f"{address}@{offer.node}" if offer and offer.node else ours.to
