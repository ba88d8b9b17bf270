"""A file of tags that carries a queue of mailbus.relay.receipts across a restart.

It is never synced or checked: a tag that is lost or garbled only has mail sent once more.
"""

import os
from collections.abc import Iterable, Sequence
from typing import Protocol

from mailbus import files

_SLACK = 10_000


class Journaled(Protocol):
    def __len__(self) -> int: ...
    def as_journal(self) -> list[str]: ...


class Journal:
    def __init__(self, path: str) -> None:
        self._path = path
        self._length: int | None = None  # None while the file is missing or has a hole.

    def read(self) -> list[str]:
        try:
            with open(self._path, errors="replace") as file:
                tags = file.read().split()
        except OSError:
            return []
        self._length = len(tags)
        return tags

    def add(self, tags: Sequence[str], state: Journaled) -> None:
        """`state` has the tags already, and takes the file's place once that is far longer."""
        try:
            if self._length is None or self._length > 4 * len(state) + _SLACK:
                files.replace(self._path, _as_lines(tags := state.as_journal()), durable=False)
                self._length = 0
            else:
                self._append(_as_lines(tags))
            self._length += len(tags)
        except OSError:
            self._length = None

    def _append(self, data: bytes) -> None:
        descriptor = os.open(self._path, os.O_WRONLY | os.O_APPEND)
        try:
            files.write_all(descriptor, data)
        finally:
            os.close(descriptor)


def _as_lines(tags: Iterable[str]) -> bytes:
    return "\n".join(("", *tags)).encode()  # The first newline ends a line that was cut short.
