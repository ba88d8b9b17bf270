"""Codex's screen as a process, with the socket that it connects to and the terminal that it has."""

import os
import socket
import termios
from contextlib import suppress
from subprocess import Popen

# Leave its keyboard protocol, the alternate screen, and paste, focus and mouse reports.
_PLAIN = b"\x1b[<u\x1b[?1049l\x1b[?2004;1004;1000;1002;1003;1006l\x1b[?25h"


class Window:
    def __init__(self, codex: str, socket_path: str, args: list[str]) -> None:
        self.listener = socket.socket(socket.AF_UNIX)
        self.listener.bind(socket_path)
        self.listener.listen()
        self._modes = termios.tcgetattr(0) if os.isatty(0) else None
        self._process = Popen([codex, "--remote", f"unix://{socket_path}", *args])
        self.pid = self._process.pid

    def terminate(self) -> None:
        self._process.terminate()

    def wait(self) -> int:
        """Its exit code. It does not put the terminal back when a signal ends it, so this does."""
        code = self._process.wait()
        with suppress(OSError, termios.error):  # The terminal has hung up.
            if self._modes and termios.tcgetattr(0) != self._modes:
                termios.tcsetattr(0, termios.TCSANOW, self._modes)
                os.write(1, _PLAIN)
        return abs(code)
