"""Where a command's output is shown: its pane, or a log. Showing never holds the command up."""

import os
import queue
import threading
from contextlib import suppress

from mailbus import files
from mailbus.text import printable

_PIECE = 8192
_MAX_LOG = 1 << 20
_LAST_WORDS_SECONDS = 0.5


class Screen:
    """A pane that Ctrl-S has stopped blocks its writer, so a thread writes, and a flood is cut."""

    def __init__(self, log: str | None) -> None:
        self._log = log
        self._pieces: queue.Queue[bytes | None] = queue.Queue(maxsize=16)
        self._writer = threading.Thread(target=self._write, daemon=True)
        self._writer.start()

    def show(self, data: bytes) -> None:
        self._put(data[-_PIECE:])

    def warn(self, warning: str) -> None:
        self.show(f"mailbus: {warning}\n".encode(errors="replace"))

    def close(self) -> None:
        self._put(None)
        self._writer.join(_LAST_WORDS_SECONDS)

    def _put(self, piece: bytes | None) -> None:
        if self._pieces.full():
            with suppress(queue.Empty):
                self._pieces.get_nowait()
        self._pieces.put_nowait(piece)

    def _write(self) -> None:
        while (piece := self._pieces.get()) is not None:
            shown = printable(piece.decode(errors="replace")).encode()
            with suppress(OSError):
                if self._log:
                    _append(self._log, shown)
                else:
                    files.write_all(1, shown)


def _append(path: str, data: bytes) -> None:
    with open(path, "ab", 0, opener=lambda name, flags: os.open(name, flags, 0o600)) as log:
        if log.tell() > _MAX_LOG:
            log.truncate(0)
        log.write(data)
