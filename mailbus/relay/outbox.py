"""The relay's view of the outbox, where mail stays in new/ until the relay is finished with it."""

import os
from collections.abc import Iterator

from mailbus import delivery, files
from mailbus.envelope import Envelope
from mailbus.errors import Refused
from mailbus.inbox import Inbox, Mail, Warn
from mailbus.relay import frames
from mailbus.store import Store, read_if_sound

_ANY_REMOTE_ADDRESS = "@"


class Outbox:
    """It hands out each envelope once, under its file name, and holds no file open."""

    def __init__(self, store: Store, warn: Warn) -> None:
        self._store, self._warn = store, warn
        self._inbox = Inbox(store, _ANY_REMOTE_ADDRESS, warn)

    def seen_before(self) -> Iterator[tuple[str, Envelope]]:
        """What was handed out before a restart, and is unfinished."""
        for name in sorted(files.names_in(f"{self._store.outbox}/new")):
            if os.path.exists(self.lasting_path(name)) and (mail := self._inbox.claim(name)):
                yield _hand_out(mail)

    def arrivals(self) -> Iterator[tuple[str, Envelope]]:
        return map(_hand_out, self._inbox.claim_all())

    def lasting_path(self, name: str) -> str:
        return f"{self._store.outbox}/cur/{name}"

    def read(self, name: str) -> Envelope | None:
        return read_if_sound(f"{self._store.outbox}/new/{name}")

    def put_back(self, name: str) -> None:
        """Have it count as an arrival again, if it is still there."""
        self._inbox.ignored.discard(name)

    def finish(self, name: str) -> None:
        files.remove(f"{self._store.outbox}/new/{name}")
        self.put_back(name)

    def give_back(self, name: str, refusal: Refused) -> None:
        """Tell its sender that it cannot be sent."""
        if mail := read_if_sound(path := self.lasting_path(name)):
            self._warn(f"{path} was not sent to {mail.to}: {refusal}")
            if mail.kind != "reply" and "@" not in mail.sender:
                delivery.deliver(self._store, [frames.bounce(mail, str(refusal))], maybe_sent=True)
        self.finish(name)


def _hand_out(mail: Mail) -> tuple[str, Envelope]:
    mail.release()
    return os.path.basename(mail.path), mail.envelope
