"""The command behind --check: what it reports, and that it leaves nothing running."""

import asyncio
import os
import signal
import sys
import tracemalloc
from pathlib import Path

import pytest

from broker.workspace import check
from mailbus import system
from tests.rig.world import until

RUN = """
import asyncio, os, sys
from broker.workspace import check
asyncio.run(check.run(sys.argv[1], cwd=".", env=os.environ, record=os.path.abspath("record")))
"""

pytestmark = pytest.mark.usefixtures("world")


def checking(command, cwd="."):
    env = {**os.environ, "GIVEN": "a b"}
    return check.run(command, cwd=cwd, env=env, record=os.path.abspath("record"))


def run(command, cwd="."):
    return asyncio.run(checking(command, cwd))


def pid_in(name):
    return int(until(lambda: os.path.exists(name) and Path(name).read_text().strip()))


def has_ended(pid):
    return until(lambda: not system.start_time(pid))


def test_a_pass_runs_in_the_folder_with_the_environment_and_no_input():
    os.mkdir("it's here")
    assert run('true & wait; cat > seen; echo "$GIVEN" $# >> seen', "it's here") is None
    assert Path("it's here/seen").read_text() == "a b 0\n"
    assert not os.path.exists("record")


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("echo a; echo b >&2; echo c; exit 3", "exited with code 3. Its output:\na\nb\nc"),
        ("false", "exited with code 1. It printed nothing."),
        ("kill -9 $$", "was ended by signal 9"),
        (r"printf '\033[31mred\033[0m\007\377\r\nend'; false", "output:\nred?\nend"),
        ("no-such-program", "code 127"),
        ("-x", "code 127"),
        ("exec >&- 2>&-; exit 4", "code 4"),
        ("a\0b", "could not be started"),
    ],
)
def test_a_failure_says_how_it_ended(command, expected):
    assert expected in run(command)


def test_a_missing_folder_is_named():
    assert run("true", "gone") == "The check could not be started. No such file or directory: gone."


def test_a_flood_keeps_its_start_and_its_end_in_flat_memory():
    tracemalloc.start()
    said = run(f"echo first; {sys.executable} -c 'print(\"y\" * 49_999_999)'; echo last; false")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert "output:\nfirst\n" in said and said.endswith("y\nlast")
    assert f"[{50_000_011 - 8192} bytes left out]" in said
    assert len(said) < 8400 and peak < 5_000_000


def test_a_child_that_holds_the_output_is_ended():
    assert run("sleep 600 & echo $! > child") is None
    assert has_ended(pid_in("child"))


def test_a_child_in_a_session_of_its_own_does_not_hold_the_check():
    start = "import subprocess as s; print(s.Popen(['sleep', '600'], start_new_session=True).pid)"
    os.kill(int(run(f'{sys.executable} -c "{start}"; false').split()[-1]), signal.SIGKILL)


def test_cancelling_ends_the_group_and_lets_the_command_clean_up():
    async def cancel():
        child = "sh -c 'trap \"\" TERM; echo $$ > child; exec sleep 600'"
        task = asyncio.create_task(checking(f"trap 'echo > cleaned' TERM; {child} & wait"))
        await asyncio.to_thread(pid_in, "child")
        task.cancel()
        await asyncio.wait([task])
        assert task.cancelled()

    asyncio.run(cancel())
    assert has_ended(pid_in("child")) and os.path.exists("cleaned")


def test_a_check_ends_with_a_killed_broker(world):
    broker = world.start(sys.executable, "-c", RUN, "sleep 600 & echo $! > child; wait")
    child = pid_in("child")
    broker.kill()
    assert has_ended(child)


def test_a_run_that_is_still_on_record_is_ended_before_the_next(world):
    world.start(sys.executable, "-c", RUN, "echo $$ > old; exec sleep 600")
    old = pid_in("old")
    until(lambda: os.path.exists("record"))
    assert run("true") is None
    assert not system.start_time(old)


@pytest.mark.parametrize("record", ["{", '{"version": 1, "pid": PID, "started": "another"}'])
def test_a_stale_or_damaged_record_ends_nobody(world, record):
    bystander = world.start(sys.executable, "-c", "import os; os.execlp('sleep', 'sleep', '600')")
    Path("record").write_text(record.replace("PID", str(bystander.pid)))
    assert run("true") is None
    assert bystander.poll() is None
