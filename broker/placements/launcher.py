"""The first program in a delegate's pane. It fetches the command, the folder and the environment
from the parent's broker, so that none of them is quoted, shown by `ps` or left on disk.

It is on every delegate's launch path, so it runs with no site packages and imports only what is
built in: `json` and `socket` would triple its start-up.
"""

from __future__ import annotations

import _socket
import marshal
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_PANE_VARIABLES = ("TMUX", "TMUX_PANE", "TERM", "TERM_PROGRAM", "TERM_PROGRAM_VERSION")


def pack(plan: dict[str, Any]) -> str:
    """A plan as the broker hands it over."""
    return marshal.dumps(plan).hex()


def main(socket_path: str, delegation_id: str) -> None:
    plan = _fetch(socket_path, delegation_id)
    env = plan["env"]
    if plan["in_pane"]:
        env |= {name: os.environ[name] for name in _PANE_VARIABLES if name in os.environ}
    try:
        os.chdir(plan["cwd"])
        if plan["broker"]:
            _start_broker(plan["broker"], delegation_id, env)
        os.execvpe(plan["args"][0], plan["args"], env)
    except (OSError, ValueError) as error:
        sys.exit(f"mailbus: could not start {plan['args'][0]}: {error}")


def _fetch(socket_path: str, delegation_id: str) -> Any:
    args = f'{{"id": "{delegation_id}", "pid": {os.getpid()}}}'
    connection = _socket.socket(_socket.AF_UNIX)
    try:
        connection.connect(socket_path)
        connection.sendall(f'{{"id": 1, "call": "hand_over", "args": {args}}}\n'.encode())
        with open(connection.fileno(), "rb", closefd=False) as lines:
            lines.readline()  # The greeting.
            packed = lines.readline().split(b'"result": "')[1].split(b'"')[0]
        return marshal.loads(bytes.fromhex(packed.decode()))
    except (OSError, IndexError, ValueError, EOFError):
        # The launch is off, and nobody may know of this pane to clear it away.
        if "TMUX_PANE" in os.environ:
            os.execvp("tmux", ["tmux", "kill-pane", "-t", os.environ["TMUX_PANE"]])
        sys.exit("mailbus: the parent's broker has gone.")
    finally:
        connection.close()


def _start_broker(command: list[str], address: str, env: dict[str, str]) -> None:
    """Start the delegate's own broker now, so that it loads while its host does."""
    order, writer = os.pipe()
    os.write(writer, f'{{"address": "{address}", "host_pid": {os.getpid()}}}\n'.encode())
    streams: list[tuple[Any, ...]] = [(os.POSIX_SPAWN_DUP2, order, 0)]
    streams += [(os.POSIX_SPAWN_OPEN, number, os.devnull, os.O_WRONLY, 0) for number in (1, 2)]
    os.posix_spawn(command[0], command, env, file_actions=streams, setsid=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
