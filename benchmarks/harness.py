"""What the benchmarks share: interleaved timing, and the table of ratios."""

import statistics
from collections.abc import Callable, Iterable
from typing import NamedTuple


class Row(NamedTuple):
    """One measure beside its baseline. The goal is on the ratio, or with `by="difference"` on that.

    With no baseline, the goal is on our own figure.
    """

    measure: str
    unit: str
    ours: float
    baseline: float | None = None
    against: str = ""
    at_most: float | None = None
    at_least: float | None = None
    by: str = "ratio"

    @property
    def score(self) -> float:
        if self.baseline is None:
            return self.ours
        return self.ours - self.baseline if self.by == "difference" else self.ours / self.baseline

    @property
    def holds(self) -> bool:
        too_high = self.at_most is not None and self.score > self.at_most
        return not too_high and (self.at_least is None or self.score >= self.at_least)


def interleaved(rounds: int, *trials: Callable[[], float]) -> list[list[float]]:
    """Each trial's samples, taken in turns after one round of warming up."""
    samples = [[trial() for trial in trials] for _ in range(rounds + 1)]
    return [list(column) for column in zip(*samples[1:], strict=True)]


def medians(rounds: int, *trials: Callable[[], float]) -> list[float]:
    return [statistics.median(samples) for samples in interleaved(rounds, *trials)]


def percentile(samples: list[float], rank: int) -> float:
    return statistics.quantiles(samples, n=100, method="inclusive")[rank - 1]


HEADING = "| Measure | mailbus | Baseline | Result | Goal | Holds |\n" + "| --- " * 6 + "|"


def as_markdown(row: Row) -> str:
    def figure(value: float) -> str:
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"

    is_ratio = row.baseline is not None and row.by == "ratio"
    suffix = "x" if is_ratio else f" {row.unit}" + ("" if row.baseline is None else " more")
    baseline = "" if row.baseline is None else f"{figure(row.baseline)}, {row.against}"
    result = "" if row.baseline is None else f"{row.score:.2f}{suffix}"
    goals = [f"≤ {row.at_most:g}{suffix}"] if row.at_most is not None else []
    goals += [f"≥ {row.at_least:g}{suffix}"] if row.at_least is not None else []
    verdict = ("yes" if row.holds else "**no**") if goals else ""
    cells = (
        row.measure,
        f"{figure(row.ours)} {row.unit}",
        baseline,
        result,
        *(goals or [""]),
        verdict,
    )
    return f"| {' | '.join(cells)} |"


def report(rows: Iterable[Row]) -> None:
    print(HEADING)
    for row in rows:
        print(as_markdown(row), flush=True)
