"""Holds keep one request's reply away from an address's ordinary readers.

A waiter's hold lasts while its process keeps the file locked. A result's hold lasts until the
broker has recorded the result.
"""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from mailbus import files, ids
from mailbus.envelope import Envelope
from mailbus.store import Store

Hold = Literal["waiter", "served", "result"]


class Holds:
    def __init__(self, store: Store, address: str) -> None:
        self._folder = store.own("holds", address)

    def keep_result(self, request: Envelope) -> None:
        self._write(request, "result")

    @contextmanager
    def waiting(self, request: Envelope) -> Iterator[None]:
        """Hold the reply for this process. Leaving normally marks it as served."""
        path = self._write(request, "waiter")
        with open(path, "rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            try:
                yield
            except BaseException:
                files.remove(path)
                raise
            self._write(request, "served")

    def on(self, reply: Envelope) -> Hold | None:
        """What holds this envelope. `served`: each request's own waiter has had it already."""
        holds = {self._hold(request_id, reply.sender) for request_id in reply.in_reply_to}
        if "waiter" in holds:
            return "waiter"
        if "result" in holds:
            return "result"
        return "served" if holds == {"served"} else None

    def lift(self, reply: Envelope) -> None:
        for request_id in reply.in_reply_to:
            if self._read(request_id, reply.sender):
                self.forget(request_id)

    def forget(self, request_id: str) -> None:
        files.remove(f"{self._folder}/{request_id}")

    def _write(self, request: Envelope, hold: Hold) -> str:
        path = f"{self._folder}/{request.id}"
        files.write_record(path, {"hold": hold, "from": request.to.partition("@")[0]})
        return path

    def _read(self, request_id: str, sender: str) -> Hold | None:
        record = ids.is_plain(request_id) and files.read_record(f"{self._folder}/{request_id}")
        return record["hold"] if record and record["from"] == sender.partition("@")[0] else None

    def _hold(self, request_id: str, sender: str) -> Hold | None:
        hold = self._read(request_id, sender)
        if hold != "waiter" or _is_locked(f"{self._folder}/{request_id}"):
            return hold
        # The waiter died, or has just been served.
        return "served" if self._read(request_id, sender) == "served" else None


def _is_locked(path: str) -> bool:
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except FileNotFoundError:
        return False
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    finally:
        os.close(descriptor)
    return False
