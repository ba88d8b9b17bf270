"""A command agent that works until the test lets it go."""

import json
import socket
import sys

from tests.rig.world import PATIENCE

_PROGRAM = """
import json, os, socket, sys
test = socket.socket(socket.AF_UNIX)
test.connect(sys.argv[1])
hello = {"task": sys.stdin.read(), "pid": os.getpid(), "cwd": os.getcwd(), "env": dict(os.environ)}
print("working on it", flush=True, file=sys.stderr)
test.sendall(json.dumps(hello).encode() + b"\\n")
answer, code = json.loads(test.makefile().readline() or '["", 1]')
sys.stdout.write(answer)
sys.exit(code)
"""


class Run:
    def __init__(self, connection):
        self._connection = connection
        connection.settimeout(PATIENCE)
        with connection.makefile() as lines:
            hello = json.loads(lines.readline())
        self.task, self.pid, self.cwd, self.env = map(hello.get, ("task", "pid", "cwd", "env"))

    def finish(self, answer="the answer", code=0):
        self._connection.sendall(json.dumps([answer, code]).encode() + b"\n")

    def ended(self):
        assert self._connection.recv(1) == b""


class HeldAgent:
    def __init__(self, world, name="held", **header):
        self._world = world
        self._listener = socket.create_server(str(world.path / name), family=socket.AF_UNIX)
        self._listener.settimeout(PATIENCE)
        world.at_exit(self._listener.close)
        script = world.path / "held.py"
        script.write_text(_PROGRAM)
        world.agent(
            name, command=[sys.executable, "-IS", str(script), str(world.path / name)], **header
        )

    def started(self):
        connection = self._listener.accept()[0]
        self._world.at_exit(connection.close)
        return Run(connection)
