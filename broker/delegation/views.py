"""A delegation as the JSON objects that commands print and texts are made from."""

from typing import Any

from broker import hosts
from broker.delegation.model import Delegation, Task
from broker.delegation.records import Records, Report
from broker.workspace import worktree
from mailbus import store, system
from mailbus.errors import Refused


def activity(records: Records, delegation: Delegation) -> Report:
    launched_at = delegation.task.launched_at or delegation.task.sent_at
    report = records.report_of(delegation.id) or Report(since=launched_at)
    if report.exiting:
        report = Report(since=launched_at, session_file=report.session_file)
    return report


def status(
    records: Records, delegation: Delegation, task: Task | None = None, *, reachable: bool = True
) -> dict[str, Any]:
    task = task or delegation.task
    state, report = task.state(reachable=reachable), activity(records, delegation)
    place = delegation.place if state != "queued" else None
    tree = delegation.worktree
    return {
        "id": delegation.id,
        "agent": delegation.agent,
        "name": delegation.name,
        "host": delegation.host,
        "state": state,
        "status": task.status,
        "activity": report.activity if state == "running" else None,
        "since": report.since if state == "running" else task.ended_at or task.sent_at,
        "request_id": task.request_id,
        "window": place and place.window,
        "envelope": task.envelope,
        "parent": delegation.parent,
        "model": delegation.model,
        "thinking": delegation.thinking,
        "auto_exit": delegation.auto_exit,
        "session_file": report.session_file,
        "cwd": delegation.cwd,
        "worktree": tree and tree.path,
        "branch": tree and tree.branch,
        "tmux_session": place and place.session,
        "sent_at": task.sent_at,
        "pool": delegation.pool,
        "node": delegation.node,
    }


async def outcome(records: Records, delegation: Delegation, task: Task) -> dict[str, Any]:
    """An ended task's status, with its answer and what else there is to know."""
    body = task.note if task.status else None
    if task.envelope:
        reply = store.read_if_sound(task.envelope)
        body = reply.body if reply else f"(The result is no longer at {task.envelope}.)"
    place = delegation.place
    fields = status(records, delegation, task) | {
        "body": body,
        "screen": None if task.status else task.note,
        "stays": place is not None
        and hosts.get(delegation.host).has_session
        and system.is_running(place.pid, place.started),
        "changes": None,
    }
    if delegation.worktree:
        try:
            fields["changes"] = await worktree.changes(delegation.worktree)
        except Refused as refusal:
            fields["changes"] = f"unknown: {refusal}"
    return fields
