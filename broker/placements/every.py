"""The placements together, each asked about its own kind of place."""

from collections.abc import Iterable
from typing import Any

from broker.placements.launchers import Launchers
from broker.placements.place import Order, Place, Placement, Process, Remote, Sighting, Window
from broker.placements.pool import PoolPlacement
from broker.placements.process import ProcessPlacement
from broker.placements.window import WindowPlacement
from mailbus import text
from mailbus.store import Store

_LAST_LINES = 15


class Placements:
    def __init__(self, store: Store, launchers: Launchers) -> None:
        self.pool = PoolPlacement(store)
        self._window, self._process = WindowPlacement(), ProcessPlacement(launchers)
        self._by_kind: dict[type[Place], Placement[Any]] = {
            Window: self._window,
            Process: self._process,
            Remote: self.pool,
        }

    def of(self, place: Place) -> Placement[Any]:
        return self._by_kind[type(place)]

    async def start_here(self, order: Order) -> Window | Process:
        return await (self._window if order.tmux else self._process).start(order)

    async def survey(self, places: Iterable[Place]) -> dict[Place, Sighting]:
        every, seen = list(places), dict[Place, Sighting]()
        for kind, placement in self._by_kind.items():
            of_kind = [place for place in every if isinstance(place, kind)]
            seen.update(zip(of_kind, await placement.survey(of_kind), strict=True))
        return seen

    async def last_lines(self, place: Place) -> str:
        return last_lines_of(await self.of(place).show(place))


def last_lines_of(output: str) -> str:
    lines = [line.rstrip()[:300] for line in text.printable(output).split("\n") if line.strip()]
    return "\n".join(lines[-_LAST_LINES:])
