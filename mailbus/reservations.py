"""Two senders of one id take turns, so that only one delivers it. No other sender waits.

A sender lists its ids in a file of its own, keeps that locked, and then reads the others' files.
Of two that overlap, at least one sees the other and steps back.
"""

import fcntl
import os
from collections.abc import Iterator, Set
from contextlib import contextmanager, suppress

from mailbus import files


@contextmanager
def reserved(folder: str, ids: Set[bytes]) -> Iterator[None]:
    """Keep other senders off these ids. A reservation ends with its process."""
    files.make_folder(folder)
    while True:
        ours, rival = f"{folder}/{os.urandom(8).hex()}", None
        descriptor = files.create(ours)
        try:
            # Until it is locked, another sender may take the file for a dead one's and remove it.
            if files.try_lock(descriptor, fcntl.LOCK_EX) and os.fstat(descriptor).st_nlink:
                files.write_all(descriptor, b"\n".join(ids))
                if (rival := _rival(folder, ours, ids)) is None:
                    yield
                    return
        finally:
            files.remove(ours)
            os.close(descriptor)
        if rival:
            with suppress(FileNotFoundError), open(rival, "rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH)


def _rival(folder: str, ours: str, ids: Set[bytes]) -> str | None:
    """The file of a live sender that has one of these ids. Dead senders' files are removed."""
    for path in {f"{folder}/{name}" for name in files.names_in(folder)} - {ours}:
        with suppress(FileNotFoundError), open(path, "rb") as file:
            if files.try_lock(file.fileno(), fcntl.LOCK_SH):
                os.unlink(path)
            elif not ids.isdisjoint(file.read().split(b"\n")):
                return path
    return None
