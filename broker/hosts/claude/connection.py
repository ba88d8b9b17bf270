"""The ways in which Claude Code's connection differs from the plain one."""

from collections.abc import Sequence

from msgspec import Struct

from broker.caller import Caller
from broker.hosts.claude import guard, permissions, tools
from broker.hosts.claude.receipts import Receipts
from broker.power import Power
from broker.rpc.wire import Peer
from broker.session.connection import HostConnection
from mailbus.session.turns import Item, Urge
from mailbus.text import one_line

_PREVIEW_LINES = 3
_PREVIEW_WIDTH = 200
_LONG_LINES = 24
_LONG_CHARACTERS = 3000
_SEE_THE_NOTE = "(This is only its start. The whole is in the note from mailbus beside this.)"


class _ModEntry(Struct):
    key: str
    text: str
    compact: str  # What to tell the user of an item that starts no turn.
    brief: str | None  # For a long item, the prompt that stands in for it on screen.
    as_prompt: bool
    quiet: bool


class ClaudeConnection(HostConnection):
    def __init__(self, host: str, peer: Peer, version: str) -> None:
        super().__init__(host, peer, version)
        peer.handlers |= {
            "written": Receipts().written,
            "offers": tools.offers,
            "check_call": tools.check_call,
            "objection": guard.objection,
        }

    def power_of(self, caller: Caller) -> Power:
        return permissions.power_of(caller)

    def _entries(self, items: list[Item]) -> Sequence[object]:
        return [_for_mod(item) for item in items]


def _for_mod(item: Item) -> _ModEntry:
    lines = item.preview.splitlines()
    more = ["…"] if len(lines) > _PREVIEW_LINES else []
    start = [f"> {one_line(line, _PREVIEW_WIDTH)}" for line in lines[:_PREVIEW_LINES]]
    compact = "\n".join([item.headline, *start, *more])
    is_long = item.text.count("\n") > _LONG_LINES or len(item.text) > _LONG_CHARACTERS
    brief = f"{compact}\n{_SEE_THE_NOTE}" if is_long and not item.as_prompt else None
    return _ModEntry(item.key, item.text, compact, brief, item.as_prompt, item.urge is Urge.QUIET)
