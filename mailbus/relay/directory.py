"""What other nodes expose, as their relays last announced it."""

import json
import time
from contextlib import suppress
from typing import Any

from mailbus import envelope, files
from mailbus.errors import BadEnvelope, Refused
from mailbus.store import Store

ANNOUNCE_EVERY = 10.0


def card(exposed: frozenset[str], *, is_new: bool) -> bytes:
    """A node's announcement. The others answer a new one with their own."""
    return files.to_json({"exposed": sorted(exposed), "new": is_new})


def note(store: Store, node: str, data: bytes) -> bool:
    """Keep another node's card. Returns whether that node is new."""
    try:
        fields = json.loads(data)
        addresses = [envelope.check_address(f"{one}@{node}") for one in fields["exposed"]]
    except (ValueError, KeyError, TypeError, RecursionError, Refused):
        raise BadEnvelope("it is no list of exposed addresses") from None
    record = {"addresses": addresses, "heard_at": time.time()}
    files.write_record(store.own("relay", "nodes", node), record, durable=False)
    return fields.get("new") is True


def nodes(store: Store) -> list[str]:
    return sorted(files.names_in(store.own("relay", "nodes")))


def summaries(store: Store) -> list[dict[str, Any]]:
    """As `history.summary`, with None for all that only the other node knows."""
    unknown = ("name", "host", "cwd", "unread", "oldest_unread", "oldest_unread_seconds")
    found: list[dict[str, Any]] = []
    for node in nodes(store):
        with suppress(Refused):  # It is not synced, so a power cut can leave it empty.
            if record := files.read_record(store.own("relay", "nodes", node)):
                is_heard = time.time() - record["heard_at"] < 3 * ANNOUNCE_EVERY
                known = {"running": False, "state": "remote" if is_heard else "unknown"}
                found += [
                    {"address": address, **known, **dict.fromkeys(unknown)}
                    for address in record["addresses"]
                ]
    return found
