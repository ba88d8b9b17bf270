"""A damaged schedule, a lock that stays held, and a delegate's mark."""

import asyncio
import json
import os
import signal
from pathlib import Path

import psutil
import pytest

from broker.workspace.fence import control
from broker.workspace.fence.schedule_file import ScheduleFile
from mailbus import files, system
from mailbus.store import Store
from tests.fence.conftest import in_loop
from tests.fence.test_waits import holding
from tests.rig.world import until

DAMAGE = {
    "cut": lambda text: text[: len(text) // 2],
    "a wrong type": lambda text: json.dumps(json.loads(text) | {"jobs": [{"runner": 7}]}),
    "no object": lambda text: "[]",
}


def schedule_file(checkout):
    return ScheduleFile.of(Store(checkout.world.root), str(checkout.path))


def rewrite(checkout, change):
    path = Path(schedule_file(checkout).folder, "schedule.json")
    path.write_text(change(path.read_text()))


@pytest.mark.parametrize("damage", DAMAGE)
@in_loop
async def test_damage_costs_neither_the_running_command_nor_the_queue(checkout, formatter, damage):
    session, held = await holding(checkout, formatter, "b.py")
    rewrite(checkout, DAMAGE[damage])
    wait = await session.waiting()
    assert checkout.status().items() >= {"state": "running", "queued": 1}.items()
    checkout.world.mailbus("fence", "stop")
    held.ended()
    second = formatter.started()
    assert second.files == ["./b.py"]
    second.release()
    await wait
    [kept] = (checkout.world.root / ".mailbus/damaged").iterdir()
    assert sum(str(kept) in notice for notice in session.notices) == 1


@in_loop
async def test_damage_at_an_open_fence_is_named_once(checkout, formatter):
    session, held = await holding(checkout, formatter)
    held.release()
    await session.opened()
    rewrite(checkout, DAMAGE["cut"])
    Path(schedule_file(checkout).flag).write_text("{")
    assert "is damaged" in checkout.world.mailbus("fence", "wait").stderr
    assert checkout.world.mailbus("fence", "status").stderr == ""
    await checkout.run(session, "b.py")
    assert formatter.started().files == ["./b.py"]


@in_loop
async def test_unknown_fields_are_no_damage(checkout, formatter):
    session, held = await holding(checkout, formatter)
    rewrite(checkout, lambda text: text.replace('"session"', '"colour": 1, "session"'))
    assert not checkout.is_open()
    held.release()
    await session.opened()
    assert session.notices == []


@in_loop
async def test_a_newer_schedule_is_told_and_holds_nobody(checkout, formatter):
    await holding(checkout, formatter)
    rewrite(checkout, lambda text: json.dumps(json.loads(text) | {"version": 99}))
    other = await checkout.session()
    await other.opened()
    (notice,) = other.notices
    assert "newer mailbus" in notice


@in_loop
async def test_a_held_lock_delays_only_the_next_command(checkout, formatter, monkeypatch):
    session, held = await holding(checkout, formatter)
    monkeypatch.setattr(control, "LOCK_PATIENCE", 0.05)
    with files.locked(schedule_file(checkout).folder):
        assert checkout.status()["state"] == "running"
        checkout.world.mailbus("fence", "wait", "--timeout", "0.05", code=124)
        other = await checkout.session()
        await other.begin()
        other.reset()
        await checkout.run(other)
        await other.close()

        await session.begin()
        checkout.write("b.py")
        session.tool_edited("b.py")
        settling = asyncio.create_task(session.run_settled())
        await asyncio.to_thread(until, lambda: control.LOCK_IS_HELD in session.notices)
    await settling
    held.release()
    assert formatter.started().files == ["./b.py"]


@in_loop
async def test_stop_ends_a_job_whose_runner_is_suspended(checkout, formatter):
    await holding(checkout, formatter)
    os.kill(schedule_file(checkout).read().active.runner.pid, signal.SIGSTOP)
    checkout.world.mailbus("fence", "stop")
    assert checkout.is_open()


@in_loop
async def test_a_job_does_not_carry_its_delegates_mark(checkout, formatter, monkeypatch):
    monkeypatch.setenv("MAILBUS_DELEGATION", "d-1")
    checkout.world.env["MAILBUS_DELEGATION"] = "d-1"
    _, held = await holding(checkout, formatter)
    for pid in (held.pid, schedule_file(checkout).read().active.runner.pid):
        environment = psutil.Process(pid).environ()
        assert "PATH" in environment and "MAILBUS_DELEGATION" not in environment


def test_a_schedule_of_the_first_release_opens(checkout):
    me = [os.getpid(), system.start_time(os.getpid())]
    job = {"session": "s", "command": "fmt", "file_count": 2, "runner": me, "shell": None}
    run = {"owner": me, "since": 1, "edited": ["a"], "job_spans": [[2, 3]], "handed_over": {}}
    record = {"version": 1, "jobs": [job], "runs": {"r": run}, "last_failure": ""}
    files.replace(f"{schedule_file(checkout).folder}/schedule.json", files.to_json(record))
    Path(schedule_file(checkout).flag).touch()
    assert checkout.status().items() >= {"state": "running", "files": 2}.items()
    assert schedule_file(checkout).read().runs["r"].edited == ["a"]
