"""Waiting for results, and printing them."""

import sys
import time
from collections.abc import Mapping
from typing import Any

from broker.api.shell import Shell
from broker.delegation import texts
from mailbus import text
from mailbus.cli import common
from mailbus.errors import TimedOut


def wait_and_print(
    shell: Shell,
    parents: Mapping[str, str],
    *,
    timeout: float | None,
    as_json: bool,
    any_one: bool = False,
) -> None:
    """Print the outcome of each delegation in `parents`, in that order. Sets the exit code."""
    deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
    left, all_done = dict(parents), True
    try:
        while left:
            wanted = left if any_one else dict([next(iter(left.items()))])
            if not (outcome := _next_outcome(shell, wanted, deadline)):
                raise TimedOut(f"No result yet. {_how_to_go_on(left)}")
            _print(outcome, as_json, named=len(parents) > 1)
            if left.pop(outcome["id"]) == shell.address:
                request_id = outcome["request_id"]
                shell.persist(shell.address, "collected", id=outcome["id"], request_id=request_id)
            all_done &= outcome["status"] == "done"
            if any_one:
                break
    except KeyboardInterrupt:
        common.remark(f"Stopped waiting, but the work goes on. {_how_to_go_on(left)}")
        raise
    if not all_done:
        sys.exit(common.EXIT_NOT_DONE)


def _next_outcome(shell: Shell, parents: Mapping[str, str], deadline: float) -> Any:
    groups: dict[str, list[str]] = {}
    for delegation_id, parent in parents.items():
        groups.setdefault(parent, []).append(delegation_id)
    step = 1.0 if len(groups) == 1 else 0.05
    progress = _Progress()
    try:
        while True:
            for parent, ids in groups.items():
                seconds = max(0, min(step, deadline - time.monotonic()))
                attend = parent == shell.address
                answer = shell.persist(parent, "wait", ids=ids, seconds=seconds, attend=attend)
                if "outcome" in answer:
                    return answer["outcome"]
                progress.show(answer["waiting"])
            if time.monotonic() >= deadline:
                return None
    finally:
        progress.clear()


class _Progress:
    """One line on a terminal. Anywhere else, only that a person is needed."""

    def __init__(self) -> None:
        self._on_terminal = sys.stderr is not None and sys.stderr.isatty()
        self._asked_for_a_person = False

    def show(self, status: Mapping[str, Any]) -> None:
        name, elapsed = text.one_line(status["name"], 40), time.time() - status["since"]
        if status["activity"] == "waiting-for-person" and not self._asked_for_a_person:
            self._asked_for_a_person = True
            self.clear()
            common.remark(texts.needs_person(status["name"], status["id"]))
        if self._on_terminal:
            line = f"⇄ {name}: {status['activity'] or status['state']}, {text.duration(elapsed)}"
            print(f"\r\x1b[K{line}", end="", file=sys.stderr, flush=True)

    def clear(self) -> None:
        if self._on_terminal:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)


def _print(outcome: Mapping[str, Any], as_json: bool, *, named: bool) -> None:
    if as_json:
        common.write_json([outcome])
        return
    name = text.one_line(outcome["name"])
    if outcome["status"] is None:
        closed = outcome["state"] == "closed"
        common.remark(f"{name} was closed." if closed else texts.closed_without_result(outcome))
        return
    if named or outcome["status"] != "done":
        common.remark(f"{name}, delegation {outcome['id']}: {outcome['status']}")
    common.write_text(outcome["body"])
    if remarks := texts.remarks(outcome):
        common.remark("\n".join(remarks))


def _how_to_go_on(parents: Mapping[str, str]) -> str:
    ids = " ".join(parents)
    return f"Wait again with `mailbus wait {ids}`, or end it with `mailbus close {ids}`."
