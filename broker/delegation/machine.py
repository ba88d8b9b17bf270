"""Every transition of a delegation. Pure: no clock, file or process.

The effects that are due follow from the record alone, and each is harmless to repeat. So recovery
is only loading the record. An event that is repeated, or that has been overtaken, changes nothing.
"""

from collections.abc import Callable, Collection
from typing import NamedTuple, assert_never

from msgspec.structs import replace

from broker.delegation import events
from broker.delegation.events import Effect, Event, Moment
from broker.delegation.model import Attempt, Delegation, Ending, Task
from broker.placements.place import Place, Remote


class Step(NamedTuple):
    record: Delegation
    effects: list[Effect]


def step(record: Delegation, event: Event) -> Step:
    after = _after(record, event)
    return Step(after, effects_of(after))


def effects_of(record: Delegation) -> list[Effect]:
    """All that its parent's broker has still to do. With none, the delegation is at rest."""
    if not record.tasks:
        return [events.Discard()]
    effects: list[Effect] = []
    running = record.running
    if end := _end_that_is_due(record):
        effects.append(end)
    elif record.to_remove_worktree:
        effects.append(events.TidyWorktree())
    elif running and record.place:
        effects.append(events.Watch(record.place))
    elif record.queued:
        effects.append(events.Start())
    if record.owner and record.unfinished:
        effects.append(events.WatchOwner(record.owner))
    for task in running:
        if (due := task.attempts[-1].due) is not None:
            effects.append(events.Enforce(task.request_id, due))
    return effects + [events.Announce(t.request_id, t.news) for t in record.tasks if t.is_untold]


def _end_that_is_due(record: Delegation) -> events.End | None:
    if record.to_end:
        offer = Remote(record.id) if record.pool else None
        return events.End(record.place or offer, record.to_end == "everything")
    is_in_the_way = record.place and record.queued and not record.running
    return events.End(record.place, False) if is_in_the_way else None


def _after(record: Delegation, event: Event) -> Delegation:
    match event:
        case events.Asked():
            return _asked(record, event)
        case events.Started(place, at):
            if events.Start() not in effects_of(record):
                return record
            # A conversation takes all that waits for it. A command is run once for each task.
            starting = record.queued if record.has_session else record.queued[:1]
            return _begin(replace(record, place=place), starting, place, at)
        case events.NeverStarted(note, at):
            return _finish(record, record.queued, Ending(at.wall, "failed", note=note))
        case events.Replied():
            return _replied(record, event)
        case events.Exited():
            return _exited(record, event)
        case events.Overdue(request_id, note, at):
            if request_id not in [task.request_id for task in record.running]:
                return record
            record = _finish(record, record.running, Ending(at.wall, "failed", note=note))
            return replace(record, to_end="everything")
        case events.Closed(at):
            return _closed(record, at)
        case events.Ended(place, everything):
            if events.End(place, everything) != _end_that_is_due(record):
                return record
            return replace(record, place=None, to_end="")
        case events.Freed(place):
            is_done_with = place == record.place and not (record.unfinished or record.to_end)
            return replace(record, place=None) if is_done_with else record
        case events.WorktreeTidied():
            return replace(record, to_remove_worktree=False)
        case events.Shown(request_id, news, to_parent):
            shown = [t for t in record.tasks if (t.request_id, t.news) == (request_id, news)]
            if to_parent:
                return _change(record, shown, lambda task: replace(task, told=news))
            return _change(record, shown, lambda task: replace(task, seen=news))
        case _:
            assert_never(event)


def _asked(record: Delegation, event: events.Asked) -> Delegation:
    if record.find_task(event.task.request_id):
        return record
    can_join = record.has_session and (event.is_alive or record.running)
    place = record.place if can_join and not _end_that_is_due(record) else None
    record = replace(
        record,
        tasks=(*record.tasks, event.task),
        worktree=event.worktree or record.worktree,
        to_remove_worktree=False,
    )
    return _begin(record, [event.task], place, event.at, joined=True) if place else record


def _replied(record: Delegation, reply: events.Replied) -> Delegation:
    """Both the sender and the request must match. Only the first result counts."""
    answered = [
        task
        for task in record.tasks
        if reply.sender == record.address
        and task.request_id in reply.in_reply_to
        and not (task.status if reply.status else task.ending)
    ]
    dues = [task.attempts[-1].due for task in answered if task.state == "running"]
    overran = reply.status == "failed" and any(due and due <= reply.at.monotonic for due in dues)
    record = _finish(
        record, answered, Ending(reply.at.wall, reply.status, reply.envelope, reply.note)
    )
    # One reply to several tasks is shown once, under the last.

    record = _change(record, answered[:-1], lambda task: replace(task, told=task.news))
    if overran and not reply.taken_over and not record.running:
        return replace(record, to_end="everything")
    return record


def _exited(record: Delegation, event: events.Exited) -> Delegation:
    if event.place != record.place or not record.running:
        return record
    # A task that reached it just as it quit was never begun, so it goes back to the queue.
    missed = [task for task in record.running if event.was_quitting and task.attempts[-1].joined]
    record = _change(record, missed, lambda task: _stop(task, event.at.wall))
    record = _finish(record, record.running, Ending(event.at.wall, note=event.screen))
    # A command that has lost its runner would work on with nobody to hear its answer.
    return replace(record, to_end="place" if record.has_session else "everything")


def _closed(record: Delegation, at: Moment) -> Delegation:
    closing = [task for task in (*record.unfinished, *record.tasks[-1:]) if task.closed_at is None]
    if not closing:
        return record
    record = _change(record, closing, lambda task: replace(_stop(task, at.wall), closed_at=at.wall))
    return replace(record, to_end="everything", to_remove_worktree=record.worktree is not None)


def _begin(
    record: Delegation, tasks: Collection[Task], place: Place, at: Moment, *, joined: bool = False
) -> Delegation:
    due = at.monotonic + record.deadline if record.deadline else None
    attempt = Attempt(place, at.wall, record.model, due, joined)
    return _change(record, tasks, lambda task: replace(task, attempts=(*task.attempts, attempt)))


def _finish(record: Delegation, tasks: Collection[Task], ending: Ending) -> Delegation:
    return _change(record, tasks, lambda task: replace(_stop(task, ending.at), ending=ending))


def _stop(task: Task, at: float) -> Task:
    """End its attempt, if one is under way."""
    if not task.attempts or task.attempts[-1].ended_at is not None:
        return task
    return replace(task, attempts=(*task.attempts[:-1], replace(task.attempts[-1], ended_at=at)))


def _change(record: Delegation, tasks: Collection[Task], how: Callable[[Task], Task]) -> Delegation:
    chosen = {task.request_id for task in tasks}
    return replace(
        record, tasks=tuple(how(one) if one.request_id in chosen else one for one in record.tasks)
    )
