"""Where a broker's warnings go: to its session's person, or else to commands and the log."""

import logging
import time
from collections import deque
from collections.abc import Callable

from broker.rpc.wire import Peer

_REPEAT_AFTER = 300


class Warnings:
    def __init__(self, tell_person: Callable[[str], bool]) -> None:
        self._tell_person = tell_person
        self._said_at: dict[str, float] = {}
        self._unheard: deque[str] = deque(maxlen=20)
        self._hearers: set[Peer] = set()

    def warn(self, warning: str) -> None:
        """Repeats are left out."""
        now = time.monotonic()
        self._said_at = {w: at for w, at in self._said_at.items() if now - at < _REPEAT_AFTER}
        if warning in self._said_at:
            return
        self._said_at[warning] = now
        if not self._tell_person(f"mailbus: {warning}"):
            logging.warning("%s", warning)
            self._unheard.append(warning)
            self._pass_on()

    def add_hearer(self, peer: Peer) -> None:
        self._hearers.add(peer)
        self._pass_on()

    def remove_hearer(self, peer: Peer) -> None:
        self._hearers.discard(peer)

    def _pass_on(self) -> None:
        while self._hearers and self._unheard:
            warning = self._unheard.popleft()
            for peer in self._hearers:
                peer.tell("warn", text=warning)
