"""The table of delegations, printed once or kept live."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress

import msgspec
from msgspec.structs import replace
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text

from broker.delegation import texts
from broker.delegation.account import Usage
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
_HEADINGS = ("NAME", "STATE", "FOR", "TOKENS", "COST", "ID", "WINDOW", "RUNS ON")


def print_once(statuses: Sequence[Status]) -> None:
    console = Console()
    if console.is_terminal:
        console.print(_table(statuses))
    else:
        headings = _headings(statuses)
        rows = ([cells[one] for one in headings] for cells in map(_cells, statuses))
        common.write_table(headings, list(rows))
    common.write_text("\n".join([*_total(statuses), *_notes(statuses)]))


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
        statuses = gather()
        # The mere passing of time is no change.
        now = {
            s.id: replace(s, usage=replace(s.usage, seconds=None), total_usage=Usage())
            for s in statuses
        }
        common.write_json(msgspec.to_builtins(s) for s in statuses if before.get(s.id) != now[s.id])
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
        *(Text(line, "dim") for line in _total(statuses)),
        *(Text(note, "yellow") for note in _notes(statuses)),
    )


def _table(statuses: Sequence[Status]) -> Table:
    table = Table(box=None, pad_edge=False, header_style="dim")
    table.add_column(width=1)
    headings = _headings(statuses)
    for heading in headings:
        # In a narrow pane, only the name and the model give way.
        flexible = heading in ("NAME", "RUNS ON")
        table.add_column(
            heading,
            no_wrap=not flexible,
            justify="right" if heading in ("FOR", "TOKENS", "COST") else "left",
        )
    for status in statuses:
        mark, style = _LOOKS[_word(status)]
        styles, said = {"NAME": "", "STATE": style, "FOR": ""}, _cells(status)
        cells = [(mark, style), *((said[one], styles.get(one, "dim")) for one in headings)]
        table.add_row(
            *(Text(cell, style, no_wrap=True, overflow="ellipsis") for cell, style in cells)
        )
    return table


def _headings(statuses: Sequence[Status]) -> list[str]:
    """A column of usage is left out while no host has reported any, and likewise for windows."""
    total = _usage(statuses)
    is_empty = {"TOKENS": not total.tokens, "COST": not total.cost}
    is_empty["WINDOW"] = all(one.headless for one in statuses)
    return [heading for heading in _HEADINGS if not is_empty.get(heading)]


def _cells(status: Status) -> dict[str, str]:
    is_live, usage = status.state in ("running", "unknown"), status.total_usage
    cells = [
        one_line(status.name, 60),
        _word(status) + (f": {status.reason}" if status.reason and status.has_failed else ""),
        duration(time.time() - status.since),
        _count(usage.tokens) if usage.tokens else "",
        _dollars(usage.cost) if usage.cost else "",
        status.id[:8],
        (is_live and status.window) or "",
        one_line(" ".join(filter(None, (status.host, status.pool or status.model))), 60),
    ]
    return dict(zip(_HEADINGS, cells, strict=True))


def _usage(statuses: Sequence[Status]) -> Usage:
    return sum((status.total_usage for status in statuses), Usage())


def _total(statuses: Sequence[Status]) -> list[str]:
    total = _usage(statuses)
    counts = {
        "in": total.input,
        "out": total.output,
        "read from cache": total.cache_read,
        "written to cache": total.cache_write,
    }
    parts = [f"{_count(count)} {what}" for what, count in counts.items() if count]
    cost = [_dollars(total.cost)] if total.cost else []
    return [f"Total: {', '.join([*parts, *cost, duration(total.seconds or 0)])}"] if parts else []


def _count(tokens: int) -> str:
    if tokens < 10_000:
        return f"{tokens:,}"
    return f"{tokens / 1000:.0f}k" if tokens < 999_500 else f"{tokens / 1e6:.1f}M"


def _dollars(cost: float) -> str:
    return f"${cost:.2f}" if cost >= 0.01 else "<$0.01"


def _notes(statuses: Sequence[Status]) -> list[str]:
    """What holds each one up, where that is more than a full house. Each note is given once."""
    held: dict[str, list[Status]] = {}
    for one in statuses:
        if one.note and one.note not in texts.ROUTINE_NOTES:
            held.setdefault(one.note, []).append(one)
    notes = [
        texts.notice(first, note) + (f" The same holds for {len(rest)} more." if rest else "")
        for note, (first, *rest) in list(held.items())[:_MAX_NOTES]
    ]
    more = [f"{len(held) - _MAX_NOTES} more are held up."] if len(held) > _MAX_NOTES else []
    questions = [texts.needs_person(one) for one in statuses if one.question]
    return [*notes, *more, *questions, *filter(None, [texts.how_to_retry(statuses)])]


def _word(status: Status) -> str:
    word: str = status.activity or (status.state == "done" and status.status) or status.state
    spoken = {"waiting-for-person": "needs you", "closed-without-result": "closed without a result"}
    return spoken.get(word, word)
