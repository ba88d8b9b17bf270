"""The ways in which Claude Code's link differs from the plain one: the mod's thinking is here."""

from typing import Any

from broker.hosts.claude import tools
from broker.hosts.claude.receipts import Receipts
from broker.rpc.wire import Peer
from broker.session.connection import HostConnection
from mailbus.session.conversation import Shown
from mailbus.session.turns import How, Item, Urge
from mailbus.text import one_line

_PREVIEW_LINES = 3
_PREVIEW_WIDTH = 200
_LONG_LINES = 24
_LONG_CHARACTERS = 3000
_SEE_THE_NOTE = "(This is only its start. The whole is in the note from mailbus beside this.)"


class ClaudeConnection(HostConnection):
    def __init__(self, host: str, peer: Peer, version: str) -> None:
        super().__init__(host, peer, version)
        peer.handlers |= {
            "written": Receipts().written,
            "offers": tools.offers,
            "check_call": tools.check_call,
        }

    async def show(self, how: How, items: list[Item]) -> Shown:
        return Shown(await self.peer.call("show", how=how.value, items=[*map(_for_mod, items)]))


def _for_mod(item: Item) -> dict[str, Any]:
    lines = item.preview.splitlines()
    more = ["…"] if len(lines) > _PREVIEW_LINES else []
    start = [f"> {one_line(line, _PREVIEW_WIDTH)}" for line in lines[:_PREVIEW_LINES]]
    compact = "\n".join([item.headline, *start, *more])
    is_long = item.text.count("\n") > _LONG_LINES or len(item.text) > _LONG_CHARACTERS
    return {
        "key": item.key,
        "text": item.text,
        "compact": compact,
        "brief": f"{compact}\n{_SEE_THE_NOTE}" if is_long and not item.as_prompt else None,
        "as_prompt": item.as_prompt,
        "quiet": item.urge is Urge.QUIET,
    }
