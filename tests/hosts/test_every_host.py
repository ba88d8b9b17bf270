"""What every agent program must do as a host, and a round trip for each parent and delegate."""

import os
import signal
from importlib import import_module

import pytest

from broker import hosts
from tests.rig.formatter import MARK, Formatter
from tests.rig.model import Gate
from tests.rig.world import until

RESULT = "[delegate] Result from"


def install(name, world, model):
    return getattr(import_module(f"tests.rig.{name}"), name.title())(world, model)


@pytest.fixture(params=hosts.PROGRAMS)
def host(request, world, model):
    world.agent("scout", "You are the SCOUT.", host=request.param)
    return install(request.param, world, model)


def window_of(world, host, status):
    return host.window(status["id"], world.tmux.windows()[status["name"]])


def test_done(world, model, host):
    task = "/find $(it) `now`; #{pane_id} \"é\" 'x'\n\n  indented"
    model.on(task, "Found it.")
    status = world.delegate("scout", "-", input=task)
    outcome = world.outcome(status["id"])
    assert (outcome["status"], outcome["body"]) == ("done", "Found it.")
    [request] = model.seen(task)
    assert "You are the SCOUT." in request.system
    assert any(role == "user" and "[delegate] Task" in text for role, text in request.messages)
    until(lambda: not world.tmux.windows() and not world.brokers(), "everything to end by itself")


def test_failed(world, model, host):
    model.on("the job", host.failure("quota exhausted"))
    status = world.delegate("scout", "the job")
    outcome = world.outcome(status["id"])
    assert outcome["status"] == "failed"
    assert "quota exhausted" in outcome["body"]
    assert outcome["stays"] and status["name"] in world.tmux.windows()


def test_stopped_and_taken_over(world, model, host):
    gate = model.on("the job", Gate())
    model.on("my way", "Done your way.")
    status = world.delegate("scout", "the job")
    gate.reached()
    window = window_of(world, host, status)

    def stopped():
        window.press("Escape")  # A terminal program may not be listening yet.
        return world.status(status["id"])["activity"] == "waiting-for-person"

    until(stopped, lambda: window.screen)
    assert world.status(status["id"])["state"] == "running"
    window.submit("do it my way")
    outcome = world.outcome(status["id"])
    assert outcome["status"] == "done"
    assert "took over" in outcome["body"] and outcome["body"].endswith("Done your way.")
    window.wait_until_idle()
    window.submit("still there?")
    model.wait_for("still there?")


def test_killed(world, model, host):
    gate = model.on("the job", Gate())
    status = world.delegate("scout", "the job")
    gate.reached()
    os.kill(world.tmux.pid(world.tmux.windows()[status["name"]]), signal.SIGKILL)
    assert world.outcome(status["id"])["state"] == "closed-without-result"
    until(lambda: not world.tmux.windows() and not world.brokers(), "nothing left behind")


def test_resume_reopens_the_same_conversation(world, model, host):
    model.on("first job", "First answer.")
    model.on("second job", "Second answer.")
    status = world.delegate("scout", "first job", "--wait")
    until(lambda: not world.tmux.windows(), "auto-exit")
    assert (
        world.mailbus("resume", status["id"], "second job", "--wait").stdout == "Second answer.\n"
    )
    [request] = model.seen("second job")
    assert "First answer." in request.text and "You are the SCOUT." in request.system


def test_a_permission_question_is_reported_and_never_answered(world, model, host):
    model.on("the job", host.permission_question())
    status = world.delegate("scout", "the job")
    world.wait_for_activity(status["id"], "waiting-for-person")
    assert len(model.seen("the job")) == 1
    assert not any(role == "tool" for r in model.requests for role, _ in r.messages)


def test_a_busy_parent_gets_the_result_before_its_next_request(world, model, host):
    world.agent("echo", command=["cat"])
    (world.project / "notes.txt").write_text("the notes")
    gate = model.on("get busy", Gate(host.read_file(world.project / "notes.txt")))
    parent = host.terminal()
    parent.submit("get busy")
    gate.reached()
    world.delegate("echo", "the echo", "--as", parent.address)
    until(lambda: list((world.root / parent.address / "cur").iterdir()), "the result's arrival")
    parent.wait_until_read()
    gate.open()
    request = model.wait_for("the notes")
    assert request.text.count(RESULT) == 1
    parent.wait_until_idle()
    parent.submit("anything else?")
    assert model.wait_for("anything else?").text.count(RESULT) == 1


def test_mail_wakes_a_session_and_is_answered_even_after_its_broker_dies(world, model, host):
    model.on("your name?", "I am the host.")
    session = host.terminal()
    world.kill_broker(session.address)
    answer = world.mailbus("send", session.address, "your name?", "--wait", "--timeout", 60)
    assert answer.stdout == "I am the host.\n"
    assert len(model.seen("your name?")) == 1


def test_the_fence_holds_the_result_and_the_next_run(world, model, host):
    formatter = Formatter(world)
    file = world.project / "made.py"
    model.on("the job", host.write_file(file, "x = 1\n"))
    model.on("read it back", host.read_file(file))
    status = world.delegate("scout", "the job", "--no-auto-exit")
    held = formatter.started()
    assert held.files == ["./made.py"]
    assert world.status(status["id"])["state"] == "running"
    world.mailbus("send", status["id"], "read it back", "--kind", "message", "--as", "colleague")
    until(lambda: window_of(world, host, status).presence.state == "busy", "the next run")
    held.release()
    assert world.outcome(status["id"])["status"] == "done"
    model.wait_for(MARK.strip())


@pytest.mark.parametrize("delegate", hosts.NAMES)
@pytest.mark.parametrize("parent", [*hosts.PROGRAMS, "shell"])
def test_round_trip(world, model, parent, delegate):
    rigs = {name: install(name, world, model) for name in {parent, delegate} & {*hosts.PROGRAMS}}
    if delegate == "command":
        world.agent("helper", command=["echo", "Forty-two."])
    else:
        world.agent("helper", "You help.", host=delegate)
        model.on("[delegate] Task", "Forty-two.")
    if parent == "shell":
        assert world.mailbus("delegate", "helper", "the sum", "--wait").stdout == "Forty-two.\n"
        return
    model.on("ask for help", rigs[parent].mailbus_tool("delegate", agent="helper", task="the sum"))
    session = rigs[parent].terminal()
    session.submit("ask for help")
    assert model.wait_for(RESULT).text.count("Forty-two.") == 1
