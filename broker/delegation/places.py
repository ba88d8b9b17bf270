"""Where delegates run: a tmux pane, or for a command with no tmux, a background process."""

import asyncio
import os
import subprocess
import sys
from collections.abc import Iterable
from contextlib import suppress
from typing import Literal

from broker.delegation.launch import Plan
from broker.delegation.model import Delegation, Place
from broker.delegation.records import Records
from broker.placements import launcher, tmux
from mailbus import files, system, text
from mailbus.processes import end_group

Sighting = Literal["alive", "gone", "unknown"]

_LAST_LINES = 15


async def start(records: Records, delegation: Delegation, plan: Plan, socket: str) -> Place:
    """Start the launcher, which then asks the broker at `socket` for the plan."""
    command = [sys.executable, "-I", "-S", launcher.__file__, socket, delegation.id]
    if plan.target:
        return await tmux.open_window(
            plan.target, delegation.id, delegation.name, command, delegation.cwd
        )
    with open(files.create(records.path(delegation.id, "screen.log")), "wb") as screen:
        process = subprocess.Popen(
            command,
            env={},
            stdin=subprocess.DEVNULL,
            stdout=screen,
            stderr=screen,
            start_new_session=True,
        )
    return Place(process.pid, system.start_time(process.pid))


async def survey(delegations: Iterable[Delegation]) -> dict[str, Sighting]:
    """Look for each delegate, asking each tmux server once."""
    placed = {one.id: one.place for one in delegations if one.place}
    seen = await _panes_by_server(placed.values())

    def sighting(mark: str, place: Place) -> Sighting:
        runs = system.is_running(place.pid, place.started)
        if place.socket is None:
            return "alive" if runs else "gone"
        panes = seen[place.socket]
        # With its socket deleted, a server looks absent though its panes run on.
        if panes is None or (runs and not os.path.exists(place.socket)):
            return "unknown"
        pane = tmux.our_pane(place, mark, panes)
        return "alive" if runs and pane and not pane.dead else "gone"

    return {mark: sighting(mark, place) for mark, place in placed.items()}


async def still_there(delegations: Iterable[Delegation]) -> set[str]:
    """The ids of those that have a process or a pane, even a dead one."""
    placed = {one.id: one.place for one in delegations if one.place}
    seen = await _panes_by_server(placed.values())
    return {
        mark
        for mark, place in placed.items()
        if system.is_running(place.pid, place.started)
        or tmux.our_pane(place, mark, seen.get(place.socket or "") or {})
    }


async def last_lines(records: Records, delegation: Delegation) -> str:
    screen = ""
    with suppress(tmux.Unreachable, FileNotFoundError):
        if delegation.place and delegation.place.socket:
            screen = await tmux.screen(delegation.place, delegation.id)
        else:
            with open(records.path(delegation.id, "screen.log"), "rb") as log:
                log.seek(max(0, os.fstat(log.fileno()).st_size - 8192))
                screen = log.read().decode(errors="replace")
    lines = [line.rstrip()[:300] for line in text.printable(screen).split("\n") if line.strip()]
    return "\n".join(lines[-_LAST_LINES:])


async def end(place: Place, mark: str) -> None:
    """End a delegate's processes and its pane, each only if it is still ours."""
    await end_group(place.pid, place.started)
    if place.socket:
        await tmux.kill(place, mark)


async def _panes_by_server(every: Iterable[Place]) -> dict[str, dict[str, tmux.Pane] | None]:
    servers = {place.socket: place for place in every if place.socket}
    answers = await asyncio.gather(*map(_panes_or_none, servers.values()))
    return dict(zip(servers, answers, strict=True))


async def _panes_or_none(place: Place) -> dict[str, tmux.Pane] | None:
    try:
        return await tmux.panes(place)
    except tmux.Unreachable:
        return None
