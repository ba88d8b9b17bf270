"""Only the real end of the command opens the fence."""

import asyncio
import os
import signal
import sys

import pytest

from broker.workspace.fence.schedule_file import ScheduleFile
from mailbus import system
from mailbus.errors import Refused
from mailbus.processes import process_exit
from mailbus.store import Store
from tests.fence.conftest import in_loop
from tests.rig.formatter import MARK, Formatter
from tests.rig.world import until

BROKER = """
import asyncio, os, sys
from broker.workspace.fence.session import SessionFence
from mailbus.store import Store

async def main():
    fence = SessionFence(Store(), cwd=".", env=os.environ, notify=print, on_change=lambda: None)
    fence.start()
    await fence.run_started()
    open("a.py", "w").close()
    fence.tool_edited("a.py")
    if "settle" in sys.argv:
        await fence.run_settled()
    print(*{"watchdog", "tomlkit", "filelock"}.intersection(sys.modules), flush=True)
    await asyncio.Event().wait()

asyncio.run(main())
"""


async def holding(checkout, formatter, *queued):
    """A session whose command is held, with a job queued behind it for each further name."""
    session = await checkout.session()
    await checkout.run(session, "a.py")
    held = formatter.started()
    for name in queued:
        await session.begin()
        checkout.write(name)
        session.tool_edited(name)
        await session.run_settled()
    return session, held


@in_loop
async def test_everyone_waits_for_the_active_job_and_the_queued_ones(checkout, formatter):
    session, first = await holding(checkout, formatter, "b.py")
    other = await checkout.session()
    program = checkout.world.start("sh", "-c", "mailbus fence wait && cat b.py")
    waits = [await session.waiting(), await other.waiting()]
    assert checkout.status().items() >= {"state": "running", "queued": 1, "files": 1}.items()
    assert not formatter.is_waiting()

    first.release()
    second = formatter.started()
    assert second.files == ["./b.py"]
    assert not (await asyncio.wait(waits, timeout=0))[0]
    second.release()
    await asyncio.gather(*waits)
    assert program.communicate()[0] == "x\n" + MARK
    assert session.footers == ["", "post-edit: running", "post-edit: agent waiting", ""]


@in_loop
async def test_a_wait_covers_a_run_that_is_still_settling(checkout, formatter):
    session = await checkout.session()
    await session.begin()
    checkout.write("a.py")
    settling = asyncio.create_task(session.run_settled())
    await asyncio.sleep(0)
    wait = await session.waiting()
    settling.cancel()
    held = await asyncio.to_thread(formatter.started)
    assert not wait.done()
    held.release()
    await wait


@in_loop
async def test_command_and_folder_are_fixed_when_scheduled(checkout, formatter):
    session, held = await holding(checkout, formatter, "b.py")
    checkout.set(post_edit="touch ../later")
    held.release()
    formatter.started().release()
    await session.opened()
    assert not (checkout.world.path / "later").exists()
    await checkout.run(session, "c.py")
    await session.opened()
    assert (checkout.world.path / "later").exists()


@in_loop
async def test_a_cancelled_wait_leaves_the_command_tracked(checkout, formatter):
    session, held = await holding(checkout, formatter)
    wait = await session.waiting()
    wait.cancel()
    with pytest.raises(asyncio.CancelledError):
        await wait
    assert session.footer == "post-edit: running"
    assert not checkout.is_open()
    held.release(code=2)
    await session.opened()
    assert "failed with exit 2" in session.notices[0]


@in_loop
async def test_a_reset_blocks_waiters_drops_the_queue_and_holds_until_the_stop(checkout):
    formatter = Formatter(checkout.world, stubborn=True)
    session, held = await holding(checkout, formatter, "b.py")
    wait = await session.waiting()
    session.reset()
    with pytest.raises(Refused, match="session changed"):
        await wait
    held.asked_to_stop()
    assert session.footer == "post-edit: stop requested"
    assert checkout.status().items() >= {"state": "stop requested", "queued": 0}.items()

    wait = await session.waiting()
    held.release(code=0)
    await wait
    assert "was interrupted" in checkout.status()["last_failure"]
    assert session.notices == []
    assert not formatter.is_waiting()


@in_loop
async def test_a_reset_leaves_another_sessions_job_alone(checkout, formatter):
    session, held = await holding(checkout, formatter)
    (await checkout.session()).reset()
    assert checkout.status()["state"] == "running"
    held.release()
    await session.opened()
    assert session.notices == []


@pytest.mark.parametrize("session_ends", [False, True])
@in_loop
async def test_turning_it_off_drops_the_queue_only(checkout, formatter, session_ends):
    session, held = await holding(checkout, formatter, "b.py")
    if session_ends:
        await session.close()
    checkout.world.mailbus("config", "unset", "post-edit")
    other = await checkout.session()
    assert other.guarding
    wait = await other.waiting()
    held.release()
    await wait
    assert not other.guarding
    assert (checkout.path / "a.py").read_text().endswith(MARK)
    assert not formatter.is_waiting()


@in_loop
async def test_a_setting_reaches_an_idle_session(checkout):
    session = await checkout.session()
    assert not session.guarding
    await checkout.run(session, "before.py")
    assert not checkout.world.root.exists()
    formatter = Formatter(checkout.world)
    await asyncio.to_thread(until, lambda: session.guarding)
    await checkout.run(session, "a.py")
    assert formatter.started().files == ["./a.py"]


@in_loop
async def test_broken_settings_are_told_once_and_the_last_good_ones_hold(checkout, formatter):
    session = await checkout.session()
    (checkout.world.config / "config.toml").write_text("post-edit = ")
    await checkout.run(session, "a.py")
    formatter.started().release()
    await session.opened()
    (notice,) = session.notices
    assert "config.toml" in notice


@in_loop
async def test_a_failure_is_told_clean_and_cut(checkout, formatter):
    checkout.set(post_edit=f"{formatter.command} # \x1b[31m{'c' * 300}")
    session, held = await holding(checkout, formatter)
    held.release(code=3, output="\x1b[31m" * 2000 + "bad\x07\nline " + "o" * 1000)
    await session.opened()
    (notice,) = session.notices
    command, _, output = notice.removeprefix("post-edit `").partition("` failed with exit 3: ")
    assert (len(command), len(output)) == (160, 320)
    assert output.startswith("bad line ooo")
    assert notice.isprintable()


@in_loop
async def test_a_missing_formatter_is_told_and_opens_the_fence(checkout):
    checkout.set(post_edit='no-such-formatter "$@"')
    session = await checkout.session()
    await checkout.run(session, "a.py")
    await session.opened()
    (notice,) = session.notices
    assert "exit 127" in notice and "not found" in notice


@in_loop
async def test_trouble_with_git_is_told(checkout, formatter):
    session = await checkout.session()
    checkout.write(".git/config", text="[broken")
    await checkout.run(session, "a.py")
    await session.opened()
    (notice,) = session.notices
    assert notice.startswith("post-edit did not run: git cannot say")


@in_loop
async def test_a_killed_command_is_interrupted(checkout, formatter):
    session, held = await holding(checkout, formatter)
    os.kill(held.pid, signal.SIGKILL)
    await session.opened()
    assert "was interrupted" in session.notices[0]


@pytest.mark.parametrize("stubborn", [False, True])
@in_loop
async def test_a_hung_command_holds_until_fence_stop(checkout, stubborn):
    session, held = await holding(checkout, Formatter(checkout.world, stubborn=stubborn))
    timed_out = checkout.world.mailbus("fence", "wait", "--timeout", "0.01", code=124)
    assert "fence stop" in timed_out.stderr
    assert "Stopped" in checkout.world.mailbus("fence", "stop").stdout
    assert system.group_members(held.group) == []
    await session.opened()
    assert "was interrupted" in session.notices[0]
    assert checkout.world.mailbus("fence", "stop").stdout == "No command is running.\n"


@in_loop
async def test_a_child_left_with_the_output_does_not_hold_it(checkout):
    child = Formatter(checkout.world, configure=False)
    checkout.set(post_edit=f"{child.command} &")
    session = await checkout.session()
    await checkout.run(session, "a.py")
    held = child.started()
    await session.opened()
    assert system.start_time(held.pid) is not None
    assert session.notices == []


@in_loop
async def test_the_command_holds_it_without_its_runner(checkout, formatter):
    session, held = await holding(checkout, formatter)
    runner = ScheduleFile.of(Store(), str(checkout.path)).read().active.runner
    os.kill(runner.pid, signal.SIGKILL)
    await process_exit(*runner)
    assert not checkout.is_open()
    held.release()
    await session.opened()
    assert "lost the process" in session.notices[0]


@in_loop
async def test_queued_jobs_outlive_their_session(checkout, formatter):
    session, held = await holding(checkout, formatter, "b.py")
    await session.close()
    held.release()
    second = formatter.started()
    assert not checkout.is_open()
    second.release()
    checkout.world.mailbus("fence", "wait")


def killed_broker(world, *arguments):
    broker = world.start(sys.executable, "-P", "-c", BROKER, *arguments)
    line = broker.stdout.readline()
    os.killpg(broker.pid, signal.SIGKILL)
    broker.wait()
    return line


def test_the_command_holds_it_after_the_broker_is_killed(checkout, formatter):
    killed_broker(checkout.world, "settle")
    held = formatter.started()
    assert not checkout.is_open()
    held.release(code=1)
    checkout.world.mailbus("fence", "wait")
    assert "failed with exit 1" in checkout.world.mailbus("fence", "status").stdout


@in_loop
async def test_a_killed_broker_alone_holds_neither_the_fence_nor_a_file(checkout, formatter):
    killed_broker(checkout.world)
    assert checkout.is_open()
    await checkout.run(await checkout.session(), "a.py")
    assert formatter.started().files == ["./a.py"]


def test_a_fence_that_is_off_imports_nothing_heavy(checkout):
    assert killed_broker(checkout.world, "settle") == "\n"


def test_watch_runs_after_a_pause_and_not_for_its_own_writes(checkout, formatter):
    watch = checkout.world.start("mailbus", "fence", "watch")
    assert "Watching" in watch.stderr.readline()
    checkout.write("new/a.py")
    held = formatter.started()
    assert held.files == ["./new/a.py"]
    held.release(code=1, output="oops")
    assert "oops" in watch.stderr.readline()
    checkout.write("new/b.py")
    held = formatter.started()
    assert held.files == ["./new/b.py"]
    checkout.write("new/meanwhile.py")
    held.release()
    held = formatter.started()
    assert held.files == ["./new/meanwhile.py"]
    held.release()
    watch.terminate()
    assert watch.wait() == 0


def test_commands_with_post_edit_off(checkout):
    assert "config set post-edit" in checkout.world.mailbus("fence", "watch", code=1).stderr
    assert "post-edit is off" in checkout.world.mailbus("fence", "status").stdout
    assert checkout.status()["state"] == "open"
