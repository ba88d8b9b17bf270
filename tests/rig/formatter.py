"""A real foreground formatter that a test holds and releases, to prove order without sleeps.

    formatter = Formatter(world)   # sets post-edit
    held = formatter.started()     # waits until it runs; see held.files
    held.release()                 # it appends MARK to each file, and exits

This file is also the formatter's program. It ends when its test does.
"""

import json
import os
import select
import shlex
import signal
import socket
import sys

MARK = "# formatted\n"
_PATIENCE = 60


class Held:
    """One start of the formatter, which has touched nothing yet."""

    def __init__(self, connection):
        connection.settimeout(_PATIENCE)
        self._connection, self._lines = connection, connection.makefile("rb")
        hello = json.loads(self._lines.readline())
        self.files, self.cwd = hello["files"], hello["cwd"]
        self.pid, self.group = hello["pid"], hello["group"]

    def release(self, code=0, output="", also=(), touch=True):
        """Let it format its files and those in `also`, and wait until it has exited.

        Without `touch`, it finds nothing to change.
        """
        names = [*self.files, *also] if touch else []
        self._connection.sendall(json.dumps([code, output, names]).encode() + b"\n")
        self.ended()

    def asked_to_stop(self):
        """Wait until a stubborn formatter has had SIGTERM."""
        assert self._lines.readline() == b"TERM\n"

    def ended(self):
        self._lines.read()

    def close(self):
        self._lines.close()
        self._connection.close()


class Formatter:
    """A `stubborn` one outlives SIGTERM. With `configure=False`, set post-edit to `command`."""

    def __init__(self, world, *, stubborn=False, configure=True):
        self._world = world
        path = str(world.path / f"formatter-{os.urandom(3).hex()}")
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(path)
        self._listener.listen()
        self._listener.settimeout(_PATIENCE)
        world.at_exit(self._listener.close)
        manner = "stubborn" if stubborn else "meek"
        self.command = shlex.join([sys.executable, "-IS", __file__, path, manner]) + ' "$@"'
        self.starts = 0
        if configure:
            from mailbus import settings_file

            changes = {"post-edit": self.command}
            settings_file.update(world.env, str(world.project), changes, project=False)

    def started(self):
        held = Held(self._listener.accept()[0])
        self._world.at_exit(held.close)
        self.starts += 1
        return held

    def is_waiting(self):
        """Whether it has started, and `started` would return at once."""
        return bool(select.select([self._listener], [], [], 0)[0])


def _format(path, manner, *files):
    test = socket.socket(socket.AF_UNIX)
    test.connect(path)
    if manner == "stubborn":
        signal.signal(signal.SIGTERM, lambda *_: test.sendall(b"TERM\n"))
    hello = {"files": files, "cwd": os.getcwd(), "pid": os.getpid(), "group": os.getpgrp()}
    test.sendall(json.dumps(hello).encode() + b"\n")
    if not (line := test.makefile("rb").readline()):
        os._exit(1)
    code, output, names = json.loads(line)
    for name in names:
        with open(name, "a") as file:
            file.write(MARK)
    os.write(1, output.encode())
    os._exit(code)


if __name__ == "__main__":
    _format(*sys.argv[1:])
