"""The table of delegations, printed once or kept live."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress

import msgspec
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text

from broker.delegation import texts
from broker.delegation.protocol import Status
from mailbus.cli import common
from mailbus.text import duration, one_line

_REFRESH = 1.0
_MAX_NOTES = 5
# Most urgent first: the order of the live table.
_LOOKS = {
    "needs you": ("!", "bold yellow"),
    "unknown": ("?", "yellow"),
    "idle": ("◦", "yellow"),
    "working": ("●", "cyan"),
    "starting": ("○", "cyan"),
    "queued": ("·", "dim"),
    "closed without a result": ("✗", "red"),
    "failed": ("✗", "red"),
    "stopped": ("■", "red"),
    "done": ("✓", "green"),
    "closed": ("-", "dim"),
}
_HEADINGS = ("NAME", "STATE", "FOR", "ID", "WINDOW", "RUNS ON")


def print_once(statuses: Sequence[Status]) -> None:
    console = Console()
    if console.is_terminal:
        console.print(_table(statuses))
    else:
        common.write_table(_HEADINGS, [_cells(status) for status in statuses])
    common.write_text("\n".join(_notes(statuses)))


def watch(gather: Callable[[], list[Status]], as_json: bool) -> None:
    """Until Ctrl-C. As JSON, a line for each delegation whenever it changes."""
    with suppress(KeyboardInterrupt):
        if as_json:
            _follow_as_json(gather)
        with Live(screen=True, auto_refresh=False) as live:
            while True:
                live.update(_live_view(gather()), refresh=True)
                time.sleep(_REFRESH)


def _follow_as_json(gather: Callable[[], list[Status]]) -> None:
    before: dict[str, Status] = {}
    while True:
        now = {status.id: status for status in gather()}
        common.write_json(
            msgspec.to_builtins(status) for key, status in now.items() if before.get(key) != status
        )
        before = now
        time.sleep(_REFRESH)


def _live_view(statuses: list[Status]) -> RenderableType:
    if not statuses:
        return Text("No delegations yet. They will appear here. Ctrl-C leaves.", style="dim")
    urgency = {word: rank for rank, word in enumerate(_LOOKS)}

    def order(status: Status) -> tuple[int, float]:
        if status.state in ("running", "queued", "unknown"):
            return urgency[_word(status)], status.since
        return len(urgency), -status.since

    counts = Counter(map(_word, statuses))
    parts = [Text(f"{counts[word]} {word}", _LOOKS[word][1]) for word in _LOOKS if counts[word]]
    hint = Text("mailbus open ID goes to a window. Ctrl-C leaves.", style="dim")
    return Group(
        Text(" · ").join(parts),
        hint,
        "",
        _table(sorted(statuses, key=order)),
        *(Text(note, "yellow") for note in _notes(statuses)),
    )


def _table(statuses: Sequence[Status]) -> Table:
    table = Table(box=None, pad_edge=False, header_style="dim")
    table.add_column(width=1)
    for heading in _HEADINGS:
        # In a narrow pane, only the name and the model give way.
        flexible = heading in ("NAME", "RUNS ON")
        table.add_column(
            heading, no_wrap=not flexible, justify="right" if heading == "FOR" else "left"
        )
    for status in statuses:
        mark, style = _LOOKS[_word(status)]
        styles = (style, "", style, "", "dim", "dim", "dim")
        cells = zip((mark, *_cells(status)), styles, strict=True)
        table.add_row(
            *(Text(cell, style, no_wrap=True, overflow="ellipsis") for cell, style in cells)
        )
    return table


def _cells(status: Status) -> list[str]:
    is_live = status.state in ("running", "unknown")
    return [
        one_line(status.name, 60),
        _word(status),
        duration(time.time() - status.since),
        status.id[:8],
        (is_live and status.window) or "",
        one_line(" ".join(filter(None, (status.host, status.pool or status.model))), 60),
    ]


def _notes(statuses: Sequence[Status]) -> list[str]:
    """What holds each one up, where that is more than a full house."""
    held = [one for one in statuses if one.note and one.note != texts.WAITS_FOR_A_PLACE]
    notes = [texts.notice(one, one.note or "") for one in held[:_MAX_NOTES]]
    more = [f"{len(held) - _MAX_NOTES} more are held up."] if len(held) > _MAX_NOTES else []
    return [*notes, *more, *(texts.needs_person(one) for one in statuses if one.question)]


def _word(status: Status) -> str:
    word: str = status.activity or (status.state == "done" and status.status) or status.state
    spoken = {"waiting-for-person": "needs you", "closed-without-result": "closed without a result"}
    return spoken.get(word, word)
