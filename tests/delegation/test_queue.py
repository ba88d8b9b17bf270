"""The queue is on disk, waits out faults, and is taken up without gaining power."""

import os
import signal

import pytest

from tests.rig import disk
from tests.rig.model import Gate
from tests.rig.world import until


@pytest.fixture
def one_place(world):
    world.mailbus("config", "set", "max-delegates", "1")


def reboot(world):
    for address in world.brokers():
        world.kill_broker(address)
    world.tmux.stop()


def test_after_a_reboot_a_wait_in_the_checkout_takes_the_queue_up(world, held, one_place):
    world.agent("show", command=["sh", "-c", "cat; echo $WHO"])
    world.delegate("held", "first")
    held.started()
    queued = [world.delegate("show", task, env={"WHO": "old"})["id"] for task in "ab"]
    reboot(world)
    world.agent("show", command="false")  # The role was stored with the task.

    status = world.status(queued[0])
    assert status["state"] == "queued" and f"mailbus wait {queued[0][:8]}" in status["note"]
    assert "It goes on when someone runs" in world.mailbus("status").stdout
    elsewhere = world.mailbus("wait", queued[1], "--timeout", "1", cwd=world.home, code=124)
    assert f"in {world.project}" in elsewhere.stderr
    assert "earlier task" in world.mailbus("resume", queued[1], "x", cwd=world.home, code=1).stderr
    assert "goes ahead of" in world.mailbus("delegate", "show", "x", "--wait", code=3).stderr
    assert world.mailbus("wait", queued[1], env={"WHO": "new"}).stdout == "bnew\n"
    first, second = map(world.outcome, queued)
    assert first["body"] == "anew\n" and first["since"] < second["since"]


def test_a_waiting_shell_carries_its_queue_through_a_killed_broker(world, held, one_place):
    world.delegate("held", "first")
    first = held.started()
    waiter = world.start("mailbus", "delegate", "held", "second", "--wait")
    until(lambda: len(world.json("status")) == 2)
    world.kill_broker("user")
    first.finish()
    held.started().finish("second answer")
    assert waiter.communicate(timeout=60)[0] == "second answer\n"


def test_resume_drops_no_queued_task(world, held, model, pi, one_place):
    world.agent("scout", "Look.")
    world.delegate("held", "first")
    held.started()
    queued = world.delegate("scout", "the real job")
    reboot(world)
    model.on("the real job", "Did the job.")
    assert world.mailbus("resume", queued["id"], "continue", "--wait").stdout == "Did the job.\n"
    assert "continue" in model.wait_for("the real job").new


def test_a_task_that_was_closed_unseen_is_quoted_at_resume(world, held, model, pi, one_place):
    world.agent("scout", "Look.")
    blocker = world.delegate("held", "first")
    queued = world.delegate("scout", "the real job")
    world.mailbus("close", queued["id"], blocker["id"])
    world.mailbus("resume", queued["id"], "continue", "--wait")
    assert "> the real job" in model.wait_for("continue").new


def test_a_commands_tasks_each_get_their_own_outcome(world, held, one_place):
    world.agent("echo", command="cat")
    world.delegate("held", "first")
    first = held.started()
    queued = world.delegate("echo", "one")
    second = world.start("mailbus", "resume", queued["id"], "two", "--wait")
    until(lambda: world.status(queued["id"])["request_id"] != queued["request_id"])
    first.finish()
    assert second.communicate(timeout=60)[0] == "two\n"
    assert [m["body"] for m in world.json("log") if m["kind"] == "reply"][1:] == ["one", "two"]


def test_one_who_lacks_the_program_leaves_it_queued(world, held, model, pi, one_place):
    world.agent("scout", "Look.", tools=["read"])
    world.delegate("held", "first")
    held.started()
    queued = world.delegate("scout", "the job")
    reboot(world)
    (world.bin / "pi").rename(world.path / "pi")
    assert (
        "Pi is not on PATH" in world.mailbus("wait", queued["id"], "--timeout=2", code=124).stderr
    )
    (world.path / "pi").rename(world.bin / "pi")
    world.agent("scout", "Do anything.")
    assert world.outcome(queued["id"])["status"] == "done"
    request = model.wait_for("the job")
    assert request.tools == ["read"] and "Look." in request.system


def test_only_its_session_takes_up_what_that_ones_extensions_limited(world, model, pi, one_place):
    narrow = (
        'export default (pi) => pi.events.on("session:launch", (l) => l.args.push("--no-tools"));'
    )
    pi.extension("narrow", narrow)
    world.agent("scout", "Look.")
    gate = model.on("first job", Gate())
    parent = pi.rpc()
    parent.submit("/delegate scout first job")
    gate.reached()
    parent.submit("/delegate scout --label second second job")
    parent.notice("Queued")
    parent.quit()
    reboot(world)
    [_, queued] = world.json("status", "--all")
    waited = world.mailbus("wait", queued["id"], "--timeout=2", code=124)
    assert "only its own session" in waited.stderr
    pi.rpc(address=parent.address)
    assert model.wait_for("second job").tools == []


def test_the_queue_waits_out_a_stopped_tmux(world, held, one_place):
    world.delegate("held", "first")
    first = held.started()
    queued = world.delegate("held", "second")
    server = int(world.tmux("display-message", "-p", "#{pid}"))
    os.kill(server, signal.SIGSTOP)
    try:
        first.finish()
        world.mailbus("wait", queued["id"], "--timeout", "4", code=124)
        assert world.status(queued["id"])["state"] == "queued"
    finally:
        os.kill(server, signal.SIGCONT)
    held.started().finish("late")
    assert world.outcome(queued["id"])["body"] == "late"


def test_a_task_whose_folder_has_gone_fails_and_frees_its_place(world, held, one_place):
    (folder := world.project / "sub").mkdir()
    world.delegate("held", "first")
    first = held.started()
    lost = world.delegate("held", "second", "--cwd", folder)
    world.delegate("held", "third")
    folder.rmdir()
    first.finish()
    assert "no longer exists" in world.outcome(lost["id"])["body"]
    assert held.started().task == "third"


@disk.with_a_small_disk
def test_a_full_disk_only_delays_answers_and_the_queue_and_close_works(world, held):
    world.mailbus("config", "set", "max-delegates", "2")
    answering = world.delegate("held", "answers")
    run = held.started()
    doomed = world.delegate("held", "is closed")
    doomed_run = held.started()
    queued = world.delegate("held", "waits")
    with disk.full(world):
        run.finish("the whole answer")
        until(lambda: "will retry" in world.tmux.screen(world.tmux.windows()[answering["name"]]))
        assert "No space" in world.mailbus("delegate", "held", "refused", code=1).stderr
        assert "Closed" in world.mailbus("close", doomed["id"]).stderr
        doomed_run.ended()
        until(lambda: "No space" in (world.status(queued["id"])["note"] or ""))
    assert world.outcome(answering["id"])["body"] == "the whole answer"
    held.started().finish("at last")
    assert world.outcome(queued["id"])["body"] == "at last"
    until(lambda: not world.brokers() and not world.tmux.windows())
    assert [one["state"] for one in world.json("status")] == ["done", "closed", "done"]


@disk.with_a_small_disk
def test_close_works_on_a_full_disk_with_no_broker(world, held):
    status = world.delegate("held", "go")
    run = held.started()
    world.kill_broker("user")
    with disk.full(world):
        assert "Closed" in world.mailbus("close", status["id"]).stderr
        run.ended()
    assert world.status(status["id"])["state"] == "closed"


@disk.with_a_small_disk
def test_a_close_on_a_full_disk_outlasts_the_broker(world, held, one_place):
    world.agent("touch", command="touch ran")
    world.agent("echo", command="cat")
    world.delegate("held", "first")
    first = held.started()
    closed, last = world.delegate("touch", "x"), world.delegate("echo", "last")
    with disk.full(world):
        world.mailbus("close", closed["id"])
        world.kill_broker("user")
    first.finish()
    assert world.outcome(last["id"])["body"] == "last"
    assert world.status(closed["id"])["state"] == "closed" and not (world.project / "ran").exists()
