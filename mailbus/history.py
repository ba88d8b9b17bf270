"""Looking at the store without changing it."""

import heapq
import time
from collections.abc import Iterable
from typing import Any

from mailbus import files, presence, store
from mailbus.envelope import Envelope
from mailbus.errors import BadEnvelope, Refused
from mailbus.store import Store

MESSAGE_BOXES = ("new", "cur", "sent")


def summary(root: Store, address: str) -> dict[str, Any]:
    """An address's liveness and unread mail."""
    session = presence.of(root, address)
    unread = files.names_in(f"{root.folder(address)}/new")
    oldest = min(filter(None, map(store.milliseconds_in, unread)), default=None)
    return {
        "address": address,
        "running": session is not None,
        "state": session.state if session else "closed",
        "name": session and (session.name or None),
        "host": session and (session.host or None),
        "cwd": session and session.cwd,
        "unread": len(unread),
        "oldest_unread": oldest and time.strftime("%FT%TZ", time.gmtime(oldest // 1000)),
        "oldest_unread_seconds": oldest and max(0, round(time.time() - oldest / 1000)),
    }


def find(root: Store, message_id: str) -> tuple[Envelope, str]:
    """Any address's message, by id."""
    folders = [*map(root.folder, root.addresses()), root.outbox]
    boxes = [f"{folder}/{box}" for box in MESSAGE_BOXES for folder in folders]
    if not (path := root.find(message_id.strip(), boxes)):
        raise Refused(f"No mail has the id {message_id!r:.140}. `mailbus log` shows recent ids.")
    try:
        return store.read(path), path
    except BadEnvelope as cause:
        raise Refused(f"{path} cannot be shown: {cause}.") from None


def threads(root: Store, address: str | None, limit: int) -> list[list[Envelope]]:
    """The latest messages, oldest first, each request followed by its replies."""
    envelopes = _latest(root, [address] if address else root.addresses(), limit)
    if address:
        # Replies leave no copy with their sender, so look where they went.
        askers = {one.sender for one in envelopes if one.expects_answer} - {address}
        envelopes += [
            one for one in _latest(root, askers, limit) if one.sender == address and one.in_reply_to
        ]
    by_id = {envelope.id: [envelope] for envelope in envelopes}
    for envelope in envelopes:
        requests = (one for one in envelope.in_reply_to if one in by_id and one != envelope.id)
        if request := next(requests, None):
            by_id[request] += by_id.pop(envelope.id, [])
    return list(by_id.values())


def _latest(root: Store, addresses: Iterable[str], limit: int) -> list[Envelope]:
    boxes = [f"{root.folder(address)}/{box}" for address in addresses for box in MESSAGE_BOXES]
    paths = {
        name: f"{box}/{name}"
        for box in boxes
        for name in heapq.nlargest(limit, files.names_in(box))
    }
    latest = [store.read_if_sound(paths[name]) for name in sorted(paths)[-limit:]]
    return [envelope for envelope in latest if envelope]
