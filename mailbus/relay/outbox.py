"""The relay's view of the outbox, where mail stays until the relay is finished with it.

Each arrival costs a listing of new/. So a backlog, as for a node that is away, moves to parked/.
"""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import takewhile

from mailbus import delivery, files
from mailbus.envelope import Envelope
from mailbus.errors import Refused
from mailbus.inbox import Inbox, Mail, Warn
from mailbus.relay import frames
from mailbus.store import Store, read_if_sound

_ANY_REMOTE_ADDRESS = "@"
_BACKLOG = 100


def count_waiting(store: Store) -> int:
    """How many envelopes other nodes have yet to confirm."""
    boxes = (f"{store.outbox}/{box}" for box in ("new", "parked"))
    return len({name for box in boxes for name in files.names_in(box)})


class Outbox:
    """It hands out each envelope once, under its file name, and holds no file open."""

    def __init__(self, store: Store, warn: Warn) -> None:
        self._store, self._warn = store, warn
        self._inbox = Inbox(store, _ANY_REMOTE_ADDRESS, warn)
        self._new, self._parked = f"{store.outbox}/new", f"{store.outbox}/parked"
        self._parked_names = set(files.names_in(self._parked))
        self._handed_out_at: dict[str, float] = {}  # For what is in new/, oldest first.

    def seen_before(self) -> Iterator[tuple[str, Envelope]]:
        """What was handed out before a restart, and is unfinished."""
        for name in sorted({*files.names_in(self._new), *self._parked_names}):
            if name not in self._parked_names:
                if os.path.exists(self.lasting_path(name)) and (mail := self._inbox.claim(name)):
                    yield self._hand_out(mail)
            elif envelope := self.read(name):
                self._inbox.ignored.add(name)  # A crash may have left it in new/ too.
                yield name, envelope
            else:
                self.put_back(name)

    def arrivals(self) -> Iterator[tuple[str, Envelope]]:
        return map(self._hand_out, self._inbox.claim_all())

    def lasting_path(self, name: str) -> str:
        return f"{self._store.outbox}/cur/{name}"

    def read(self, name: str) -> Envelope | None:
        return read_if_sound(f"{self._parked if name in self._parked_names else self._new}/{name}")

    def park_backlog(self, older_than_seconds: float) -> None:
        cutoff, handed_out_at = time.monotonic() - older_than_seconds, self._handed_out_at
        backlog = list(takewhile(lambda name: handed_out_at[name] <= cutoff, handed_out_at))
        if len(backlog) < _BACKLOG:
            return
        files.make_folder(self._parked)
        for name in backlog:
            # A rename out of a watched folder would stall watchdog for half a second.
            with suppress(FileExistsError, FileNotFoundError):
                os.link(f"{self._new}/{name}", f"{self._parked}/{name}")
            self._parked_names.add(name)
        files.sync_path(self._parked)
        for name in backlog:
            files.remove(f"{self._new}/{name}")
            del handed_out_at[name]

    def put_back(self, name: str) -> None:
        """Have it count as an arrival again, if it is still there."""
        if name in self._parked_names:
            with suppress(FileNotFoundError):
                os.rename(f"{self._parked}/{name}", f"{self._new}/{name}")
        self._forget(name)

    def finish(self, name: str) -> None:
        if name in self._parked_names:
            files.remove(f"{self._parked}/{name}")
        files.remove(f"{self._new}/{name}")
        self._forget(name)

    def give_back(self, name: str, refusal: Refused) -> None:
        """Tell its sender that it cannot be sent."""
        path = self.lasting_path(name)
        if mail := self.read(name) or read_if_sound(path):
            self._warn(f"{path} was not sent to {mail.to}: {refusal}")
            if mail.kind != "reply" and "@" not in mail.sender:
                delivery.deliver(self._store, [frames.bounce(mail, str(refusal))], maybe_sent=True)
        self.finish(name)

    def _hand_out(self, mail: Mail) -> tuple[str, Envelope]:
        mail.release()
        self._handed_out_at[name := os.path.basename(mail.path)] = time.monotonic()
        return name, mail.envelope

    def _forget(self, name: str) -> None:
        self._inbox.ignored.discard(name)
        self._parked_names.discard(name)
        self._handed_out_at.pop(name, None)
