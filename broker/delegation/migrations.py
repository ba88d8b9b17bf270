"""From each stored version of a delegation's record to the next."""

import time

from mailbus import settings
from mailbus.records import Fields

_MONTH = 30 * 86400


def from_version_1(old: Fields) -> Fields:
    """Version 1 had one place for all tasks, no attempts, and no checkout."""
    tree, tasks = old["worktree"], old["tasks"]
    folder = tree["repository"] if tree else old["cwd"]
    checkout = settings.checkout_of(folder) if folder else ""
    place = _place(old)
    return old | {
        "checkout": checkout,
        "scope": "" if any(task["announce"] for task in tasks) else checkout,
        "has_session": old["host"] != "command",
        "place": place,
        "tasks": [_task(task, place, old["model"]) for task in tasks],
    }


def _place(old: Fields) -> Fields | None:
    if old["node"]:
        return {"type": "remote", "key": old["id"], "node": old["node"]}
    if not (place := old["place"]):
        return None
    kind = {"type": "window", "mark": old["id"]} if place["socket"] else {"type": "process"}
    return {**place, **kind, "log": ""}


def _task(old: Fields, place: Fields | None, model: str | None) -> Fields:
    """A delegate of that version keeps its own deadline, so its attempt needs none."""
    ended_at, has_ending = old["ended_at"], old["status"] or old["vanished"]
    attempt = {"place": place, "began_at": old["launched_at"], "model": model, "ended_at": ended_at}
    ending = {key: old[key] for key in ("status", "envelope", "note")} | {"at": ended_at}
    news = f"{'result' if old['status'] else 'gone'}/{old['request_id']}"
    # A shell's reading was not stored. Version 1 pruned a result after a month, read or not.
    counts_as_seen = has_ending and not old["announce"] and (ended_at or 0) < time.time() - _MONTH
    return old | {
        "limits": {"parent_only": old["announce"]},  # A session's limits were not stored.
        "attempts": [attempt] if place and old["launched_at"] is not None else [],
        "ending": ending if has_ending else None,
        "closed_at": ended_at if old["closed"] else None,
        "seen": news if counts_as_seen else "",
    }
