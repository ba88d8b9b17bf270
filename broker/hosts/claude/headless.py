"""Starts Claude Code with no terminal, as the client of an SDK host that never speaks.

While its input is open it stays between turns, and waits at a question as it would in a window.
In plain print mode it would deny the call, and let the model go on. The input is a socket with no
name, so no other process can answer for the person. The events that it prints are thrown away.

This is on the launch path, so it runs with no site packages and imports only what is built in.
"""

import _socket
import os
import sys

_FLAGS = (
    *("--print", "--verbose", "--input-format=stream-json", "--output-format=stream-json"),
    "--permission-prompt-tool=stdio",
)


def command(claude: list[str]) -> list[str]:
    return [sys.executable, "-I", "-S", __file__, *claude, *_FLAGS]


if __name__ == "__main__":
    silent = _socket.socket(_socket.AF_UNIX, _socket.SOCK_DGRAM)
    os.dup2(silent.fileno(), 0)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    os.execv(sys.argv[1], sys.argv[1:])
