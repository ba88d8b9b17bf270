"""Running a command agent's program, showing its output in the pane while keeping it."""

import os
import selectors
import signal
import subprocess
import time
from contextlib import suppress
from typing import BinaryIO, NamedTuple

from mailbus import files, system
from mailbus.text import printable

_ERROR_TAIL = 4096
_GRACE = 2.0


class Ending(NamedTuple):
    code: int | None  # Negative for a signal, and None if we could not run it.
    errors: str  # The end of standard error.
    overran: bool


def run(args: list[str], task: bytes, output_path: str, deadline: float | None) -> Ending:
    """Run a program to its own end, whatever children of its still hold its output."""
    pipe = subprocess.PIPE
    process = subprocess.Popen(args, stdin=pipe, stdout=pipe, stderr=pipe)
    with process, open(files.create(output_path), "wb") as output:
        streams = _Streams(process, task, output)
        overran = not streams.pump_until_exit(deadline)
        if overran:
            signal_group(signal.SIGTERM)
            if not streams.pump_until_exit(time.time() + _GRACE):
                process.kill()
        streams.drain()
    return Ending(process.returncode, streams.errors.decode(errors="replace").strip(), overran)


def signal_group(number: signal.Signals) -> None:
    """Signal all that the program started. They share our group, so that they die with the pane."""
    before = signal.signal(signal.SIGTERM, signal.SIG_IGN)
    os.killpg(0, number)
    signal.signal(signal.SIGTERM, before)


class _Streams:
    def __init__(self, process: "subprocess.Popen[bytes]", task: bytes, output: BinaryIO) -> None:
        assert process.stdin and process.stdout and process.stderr
        self.errors = b""
        self._stdin, self._unwritten, self._output = process.stdin, memoryview(task), output
        self._screens = {process.stdout.fileno(): 1, process.stderr.fileno(): 2}
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._stdin, selectors.EVENT_WRITE)
        os.set_blocking(self._stdin.fileno(), False)
        for descriptor in self._screens:
            os.set_blocking(descriptor, False)
            self._selector.register(descriptor, selectors.EVENT_READ)
        self._exit: int | None = None
        with suppress(ProcessLookupError):
            self._exit = system.exit_descriptor(process.pid)
            self._selector.register(self._exit, selectors.EVENT_READ)

    def pump_until_exit(self, deadline: float | None) -> bool:
        """False if the time ran out first."""
        while self._exit is not None:
            left = None if deadline is None else min(deadline - time.time(), 86400)
            if left is not None and left <= 0:
                return False
            for key, _ in self._selector.select(left):
                if key.fd == self._exit:
                    return True
                if key.fd in self._screens:
                    self._read(key.fd)
                else:
                    self._write()
        return True

    def drain(self) -> None:
        for descriptor in list(self._screens):
            self._read(descriptor)  # One read takes all that a pipe can hold.

    def _read(self, descriptor: int) -> None:
        try:
            data = os.read(descriptor, 1 << 20)
        except BlockingIOError:
            return
        screen = self._screens[descriptor]
        if not data:
            self._selector.unregister(descriptor)
            del self._screens[descriptor]
        elif screen == 1:
            self._output.write(data)
        else:
            self.errors = (self.errors + data)[-_ERROR_TAIL:]
        with suppress(OSError):
            files.write_all(screen, _for_the_screen(data))

    def _write(self) -> None:
        try:
            written = os.write(self._stdin.fileno(), self._unwritten[: 1 << 16])
        except BlockingIOError:
            return
        except BrokenPipeError:
            written = len(self._unwritten)  # It does not want the rest.
        self._unwritten = self._unwritten[written:]
        if not self._unwritten:
            self._selector.unregister(self._stdin)
            self._stdin.close()


def _for_the_screen(data: bytes) -> bytes:
    """The pane is for watching, so a flood shows only its end and cannot slow the program."""
    return printable(data[-8192:].decode(errors="replace")).encode()
