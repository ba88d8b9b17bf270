"""Everything said to tmux. No user's text is ever an argument: tmux expands formats there."""

import os
import re
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from broker.background import run_program
from broker.delegation.model import Place
from mailbus import system
from mailbus.errors import Refused

TIME_LIMIT = 3.0
OWN_SESSION = "mailbus"
_MARK = "@mailbus"
_NO_SERVER = re.compile(
    "no server running|error connecting.*No such file|server exited|lost server"
)


class Unreachable(Refused):
    """tmux could not be asked, which says nothing about its panes."""


class _NoServer(Unreachable):
    pass


class Target(NamedTuple):
    """Where to open a window: the caller's session, or ours on the default server."""

    tmux: str
    env: Mapping[str, str]
    socket: str | None = None
    session_id: str | None = None


class Pane(NamedTuple):
    window: str
    mark: str
    dead: bool


async def locate(tmux: str, caller_env: Mapping[str, str], env: Mapping[str, str]) -> Target:
    """Find the caller's session and check tmux's version. A new server would start with `env`."""
    socket, pane = _socket_in(caller_env), caller_env.get("TMUX_PANE", "")
    if socket and re.fullmatch(r"%\d+", pane):
        with suppress(_NoServer):
            fields = "#{pane_id} #{session_id} #{version}"
            for row in (await _ask(tmux, socket, ["list-panes", "-a", "-F", fields])).splitlines():
                if row.startswith(f"{pane} "):
                    _, session_id, version = row.split(" ", 2)
                    _check_version(version)
                    return Target(tmux, env, socket, session_id)
    try:
        _check_version(await _ask(tmux, None, ["display-message", "-p", "#{version}"], env))
    except _NoServer:
        _check_version(await _ask(tmux, None, ["-V"], env))
    return Target(tmux, env)


async def open_window(target: Target, mark: str, name: str, command: list[str], cwd: str) -> Place:
    """Open a marked pane that outlasts its program, without moving the focus."""
    session = target.session_id or f"={OWN_SESSION}"
    # A name of its own at first: it is the only way for chained commands to find the window.
    unique = f"mailbus-{os.urandom(8).hex()}"
    this = ["-t", f"{session}:={unique}"]
    fields = "#{pane_pid} #{window_id} #{pane_id} #{socket_path}"
    rest = [
        *["-d", "-P", "-F", fields, "-n", unique, "--", *command, ";"],
        *["set-option", "-p", *this, _MARK, mark, ";"],
        *["set-option", "-p", *this, "remain-on-exit", "on", ";"],
        *["rename-window", *this, "--", re.sub(r"[^\w.-]", "-", name)],
    ]
    ways = [["new-window", "-t", f"{session}:"]]
    if not target.session_id:
        # Our session comes and goes with its windows, and other brokers make it too.
        ways = [*ways, ["new-session", "-s", OWN_SESSION, "-x", "160", "-y", "48"]] * 3
    while True:
        try:
            row = await _ask(target.tmux, target.socket, ways.pop(0) + rest, target.env, cwd)
        except Unreachable as error:
            if not ways or isinstance(error.__cause__, subprocess.TimeoutExpired):
                raise
        else:
            pid, window, pane, socket = row.split(" ", 3)
            started, own = system.start_time(int(pid)), None if target.session_id else OWN_SESSION
            return Place(int(pid), started, target.tmux, socket, window, pane, own)


async def panes(place: Place) -> dict[str, Pane]:
    """Every pane of a place's server. With no server there are none."""
    fields = f"#{{pane_id}} #{{window_id}} #{{pane_dead}} #{{{_MARK}}}"
    try:
        rows = await _at(place, "list-panes", "-a", "-F", fields)
    except _NoServer:
        return {}
    split = ([*row.split(" ", 3), ""] for row in rows.splitlines())
    return {row[0]: Pane(row[1], row[3], row[2] == "1") for row in split if len(row) > 3}


def our_pane(place: Place, mark: str, seen: Mapping[str, Pane]) -> Pane | None:
    """The pane, if it is still ours. Ids alone do not tell: a new server uses them again."""
    pane = seen.get(place.pane or "")
    return pane if pane and pane.mark == mark else None


async def screen(place: Place, mark: str) -> str:
    text = await _if_ours(place, mark, f"capture-pane -p -J -S -100 -t {place.pane}")
    return re.sub(r"(?m)^Pane is dead.*$", "", text)


async def kill(place: Place, mark: str) -> None:
    await _if_ours(place, mark, f"kill-pane -t {place.pane}")


async def keep_after_exit(place: Place, mark: str, keep: bool) -> None:
    """While a result is owed, a dead pane is kept so that its last lines can be reported."""
    value = "on" if keep else "off"
    await _if_ours(place, mark, f"set-option -p -t {place.pane} remain-on-exit {value}")


def go_to(place: Place, env: Mapping[str, str]) -> tuple[list[str], dict[str, str]]:
    """The command, and its environment, that puts a pane before the person who has `env`."""
    pane = ["-t", f"{place.pane}"]
    select = [f"{place.tmux}", "-S", f"{place.socket}", "select-window", *pane, ";"]
    if _socket_in(env) == place.socket:
        return [*select, "switch-client", *pane], dict(env)
    # Without TMUX, attaching works from inside another server too.
    return [*select, "attach-session", *pane], {n: v for n, v in env.items() if n != "TMUX"}


def _socket_in(env: Mapping[str, str]) -> str:
    return env.get("TMUX", "").rsplit(",", 2)[0]


async def _if_ours(place: Place, mark: str, command: str) -> str:
    """One step inside tmux, so that the pane cannot change hands between the look and the act."""
    is_ours = f"#{{==:#{{pane_id}} #{{{_MARK}}},{place.pane} {mark}}}"
    with suppress(_NoServer):
        return await _at(place, "if-shell", "-F", "-t", f"{place.pane}", is_ours, command)
    return ""


async def _at(place: Place, *args: str) -> str:
    assert place.tmux
    return await _ask(place.tmux, place.socket, list(args))


async def _ask(
    tmux: str,
    socket: str | None,
    args: list[str],
    env: Mapping[str, str] | None = None,
    cwd: str = "/",
) -> str:
    command = [tmux, "-u", *(["-S", socket] if socket else []), *args]
    try:
        done = await run_program(command, cwd=cwd, env=env, timeout=TIME_LIMIT)
    except subprocess.TimeoutExpired as error:
        raise Unreachable(f"tmux did not answer within {TIME_LIMIT:g} s.") from error
    except OSError as error:
        raise Unreachable(f"tmux could not be run: {error}.") from None
    if done.returncode:
        kind = _NoServer if _NO_SERVER.search(done.stderr) else Unreachable
        raise kind(f"tmux says: {done.stderr.strip() or 'nothing, but it failed'}.")
    return done.stdout.rstrip("\n")


def _check_version(version: str) -> None:
    if (number := re.search(r"(\d+)\.\d", version)) and int(number[1]) < 3:
        raise Refused(f"This is tmux {version.split()[-1]}. Delegates need tmux 3.0 or later.")
