"""Codex's code mode, where a script in a cell calls our tools and the model sees what it prints.

A cell runs on after the model has stopped waiting for it, even past the end of its turn, and Codex
cancels nothing. Only the thread's file says whether a return ever reached the model.
"""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from mailbus.ids import is_uuid

_OUTPUTS = ("custom_tool_call_output", "function_call_output")
_TURN_EDGES = ("task_complete", "turn_aborted", "task_started")


def is_from_cell(call_id: object) -> bool:
    return str(call_id).startswith("exec-")


def thread_file(meta: Mapping[str, Any]) -> Path | None:
    """The file of the thread that made a call, if it keeps one."""
    if not is_uuid(thread := str(meta.get("threadId"))):
        return None
    home = Path(os.environ.get("CODEX_HOME") or Path.home() / ".codex")
    return max(home.glob(f"sessions/*/*/*/rollout-*{thread}*.jsonl"), default=None)


def cell_of(meta: Mapping[str, Any]) -> str | None:
    """The cell that made a call, if one did."""
    return str(meta.get("itemId")) if is_from_cell(meta.get("callId")) else None


class CellReturn:
    """Follows one return to a cell, by a stamp that goes at the end of its text."""

    def __init__(self, cell: str, file: Path) -> None:
        self.cell, self.stamp = cell, f"[receipt {os.urandom(4).hex()}]"
        self.was_shown = self.turn_is_over = False
        self._file, self._offset = file, file.stat().st_size

    @classmethod
    def to(cls, meta: Mapping[str, Any]) -> "CellReturn | None":
        """None for a call that no cell made, and in a thread that keeps no file."""
        return cls(cell, file) if (cell := cell_of(meta)) and (file := thread_file(meta)) else None

    def catch_up(self) -> None:
        """Read what Codex has written since the last look."""
        with suppress(FileNotFoundError), self._file.open("rb") as file:
            file.seek(self._offset)
            *lines, unfinished = file.read().split(b"\n")
            self._offset = file.tell() - len(unfinished)
            for line in lines:
                with suppress(ValueError, KeyError, TypeError):
                    kind = json.loads(line)["payload"]["type"]
                    self.was_shown |= kind in _OUTPUTS and self.stamp.encode() in line
                    self.turn_is_over |= kind in _TURN_EDGES
