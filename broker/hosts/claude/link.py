"""The ways in which Claude Code's link differs from the plain one: the mod's thinking is here."""

from typing import Any

from broker.hosts.claude import tools
from broker.hosts.claude.receipts import Receipts
from broker.link import Link
from broker.wire import Peer
from mailbus.session.conversation import Shown
from mailbus.session.turns import How, Item, Urge

_PREVIEW_LINES = 3
_PREVIEW_WIDTH = 200


class ClaudeLink(Link):
    def __init__(self, host: str, peer: Peer, version: str) -> None:
        super().__init__(host, peer, version)
        peer.handlers |= {"written": Receipts().written, "check_call": tools.check_call}
        peer.handlers["offered"] = lambda rules, names: [n for n in names if tools.offers(rules, n)]

    async def show(self, how: How, items: list[Item]) -> Shown:
        return Shown(await self.peer.call("show", how=how.value, items=[*map(_for_mod, items)]))


def _for_mod(item: Item) -> dict[str, Any]:
    lines = item.preview.splitlines()
    more = ["…"] if len(lines) > _PREVIEW_LINES else []
    start = [line[:_PREVIEW_WIDTH] for line in lines[:_PREVIEW_LINES]]
    return {
        "key": item.key,
        "text": item.text,
        "compact": item.text if item.as_prompt else "\n".join([item.headline, *start, *more]),
        "as_prompt": item.as_prompt,
        "quiet": item.urge is Urge.QUIET,
    }
