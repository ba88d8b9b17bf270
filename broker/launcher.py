"""The first program in a delegate's pane. It fetches the command, the folder and the environment
from the parent's broker, so that none of them is quoted, shown by `ps` or left on disk.

Run as a script with no site packages, since its start-up is on every delegate's launch path.
"""

import json
import os
import signal
import socket
import sys
from typing import Any

_PANE_VARIABLES = ("TMUX", "TMUX_PANE", "TERM", "TERM_PROGRAM", "TERM_PROGRAM_VERSION")


def main(socket_path: str, delegation_id: str) -> None:
    plan = _fetch(socket_path, delegation_id)
    env = plan["env"]
    if plan["in_pane"]:
        env |= {name: os.environ[name] for name in _PANE_VARIABLES if name in os.environ}
    # Python ignores these, and an ignored signal is inherited.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.chdir(plan["cwd"])
        if plan["broker"]:
            _start_broker(plan["broker"], delegation_id, env)
        os.execvpe(plan["args"][0], plan["args"], env)
    except (OSError, ValueError) as error:
        sys.exit(f"mailbus: could not start {plan['args'][0]}: {error}")


def _fetch(socket_path: str, delegation_id: str) -> Any:
    call = {"id": 1, "call": "hand_over", "args": {"id": delegation_id, "pid": os.getpid()}}
    try:
        with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rb") as lines:
            connection.connect(socket_path)
            lines.readline()
            connection.sendall(json.dumps(call).encode() + b"\n")
            return json.loads(lines.readline())["result"]
    except (OSError, ValueError, KeyError):
        # The launch is off, and nobody may know of this pane to clear it away.
        if "TMUX_PANE" in os.environ:
            os.execvp("tmux", ["tmux", "kill-pane", "-t", os.environ["TMUX_PANE"]])
        sys.exit("mailbus: the parent's broker has gone.")


def _start_broker(command: list[str], address: str, env: dict[str, str]) -> None:
    """Start the delegate's own broker now, so that it loads while its host does."""
    order, writer = os.pipe()
    os.write(writer, json.dumps({"address": address, "host_pid": os.getpid()}).encode() + b"\n")
    streams: list[tuple[Any, ...]] = [(os.POSIX_SPAWN_DUP2, order, 0)]
    streams += [(os.POSIX_SPAWN_OPEN, number, os.devnull, os.O_WRONLY, 0) for number in (1, 2)]
    os.posix_spawn(command[0], command, env, file_actions=streams, setsid=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
