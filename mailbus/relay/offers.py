"""Tasks that this node has offered to a pool.

The pool's queue holds only a ticket. The task stays here, where the worker with the ticket reads
it and then claims it. One claim wins, however often JetStream delivers the ticket. The worker
repeats its claim as a sign of life, and so learns when the offer has been withdrawn.
"""

import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass

from mailbus import files, ids
from mailbus.errors import BadEnvelope
from mailbus.store import Store

YES, NO = b"+", b"-"
ANYONE_THERE = b'{"read": "", "offset": 0}'  # A question that any relay answers.
VANISHED = "vanished"  # The key that marks a reply as news of an end, and no result.


@dataclass
class Offer:
    agent: str
    path: str | None = None  # The task's envelope.
    withdrawn: bool = False
    node: str | None = None  # Who took it.
    claim: str | None = None
    taken_at: float | None = None
    activity: str | None = None


class Offers:
    def __init__(self, store: Store) -> None:
        self._folder = store.own("relay", "offers")

    def load(self, key: str) -> Offer | None:
        fields = files.read_record(self._path(key)) if ids.is_uuid(key) else None
        return Offer(**fields) if fields else None

    def save(self, key: str, offer: Offer) -> None:
        files.write_record(self._path(key), asdict(offer))

    def remove(self, key: str) -> None:
        files.remove(self._path(key))

    @contextmanager
    def changing(self, key: str) -> Iterator[Offer | None]:
        """The relay and the parent's broker both write, so a change is made under a lock."""
        with files.locked(self._folder):
            offer = self.load(key)
            before = offer and asdict(offer)
            yield offer
            if offer and asdict(offer) != before:
                self.save(key, offer)

    def silence(self, key: str) -> float:
        """The seconds since its worker was last heard."""
        return time.time() - os.path.getmtime(self._path(key))

    def answer(self, node: str, question: bytes, size: int) -> bytes:
        """Answer a worker's `read` or `claim`: YES with up to `size` bytes of the task, or NO."""
        try:
            asked = json.loads(question)
        except (ValueError, RecursionError):
            asked = None
        match asked:
            case {"read": str(key), "offset": int(offset)} if 0 <= offset < 1 << 32:
                return self._read(key, offset, size)
            case {"claim": str(key), "token": str(token), "activity": str(activity)}:
                return self._claim(key, node, token[:64], activity[:64])
        raise BadEnvelope("it is neither a read nor a claim")

    def _read(self, key: str, offset: int, size: int) -> bytes:
        offer = self.load(key)
        if offer is None or offer.path is None or offer.withdrawn or offer.node:
            return NO
        with open(offer.path, "rb") as task:
            task.seek(offset)
            return YES + task.read(size)

    def _claim(self, key: str, node: str, token: str, activity: str) -> bytes:
        with self.changing(key) as offer:
            if offer is None or offer.withdrawn:
                return NO
            if offer.node is None:
                offer.node, offer.claim, offer.taken_at = node, token, time.time()
            if (offer.node, offer.claim) != (node, token):
                return NO
            offer.activity = activity
            os.utime(self._path(key))
        return YES

    def _path(self, key: str) -> str:
        return f"{self._folder}/{key}.json"
