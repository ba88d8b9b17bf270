"""Puts a prompt or tool call to the proxy, and waits. Exit 2 makes Codex block it.

Run as a script with no site packages, since a tool call waits for its start-up.
"""

import socket
import sys

ADMITTED = b"\n"


def main(path: str) -> int:
    try:
        with socket.socket(socket.AF_UNIX) as proxy, proxy.makefile("rb") as answers:
            proxy.connect(path)
            proxy.sendall(sys.stdin.buffer.read().strip() + b"\n")
            answer = answers.read()
    except OSError:
        answer = b""
    if answer == ADMITTED:
        return 0
    sys.stderr.buffer.write(answer or b"mailbus could not tell whether this may run.")
    return 2


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
