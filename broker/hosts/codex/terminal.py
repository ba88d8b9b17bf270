"""Codex's screen does not put the terminal back when a signal ends it."""

import os
import termios
from contextlib import suppress

# Leave its keyboard protocol, the alternate screen, and paste, focus and mouse reports.
_PLAIN = b"\x1b[<u\x1b[?1049l\x1b[?2004;1004;1000;1002;1003;1006l\x1b[?25h"


class Terminal:
    def __init__(self) -> None:
        self._modes = termios.tcgetattr(0) if os.isatty(0) else None

    def restore(self) -> None:
        with suppress(OSError, termios.error):  # It has hung up.
            if self._modes and termios.tcgetattr(0) != self._modes:
                termios.tcsetattr(0, termios.TCSANOW, self._modes)
                os.write(1, _PLAIN)
