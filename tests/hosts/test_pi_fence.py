"""The fence in real Pi. The test holds a real formatter, so no sleep decides an order."""

import pytest

from mailbus import Mailbox
from tests.rig.formatter import MARK, Formatter
from tests.rig.model import Call, Gate
from tests.rig.world import until

WRITE = Call("write", {"path": "a.py", "content": "x = 1\n"})
READ = Call("read", {"path": "a.py"})
PEEK = """import { readFileSync } from "node:fs";
export default (pi) => pi.registerTool({
  name: "peek", label: "peek", description: "Peek", parameters: { type: "object", properties: {} },
  execute: async () => ({ content: [{ type: "text", text: readFileSync("a.py", "utf8") }] }),
});"""


@pytest.fixture
def formatter(world, model):
    model.on("edit it", WRITE)
    return Formatter(world)


def waits(session):
    until(lambda: "post-edit: agent waiting" in session.footer, lambda: session.footer)


def call_at_a_closed_fence(model, pi, formatter, call):
    """The caller's run begins before the command does, so only the tool hold can stop it."""
    gate = model.on("look at it", Gate(call))
    reader, writer = pi.rpc(), pi.rpc()
    reader.submit("look at it")
    gate.reached()
    writer.run("edit it")
    held = formatter.started()
    gate.open()
    waits(reader)
    return reader, held


@pytest.mark.parametrize("start", ["a prompt", "mail", "a result"])
def test_every_next_run_waits(world, model, pi, formatter, start):
    world.agent("echo", command="cat")
    (elsewhere := world.path / "elsewhere").mkdir()
    session = pi.rpc()
    session.run("edit it")
    held = formatter.started()
    assert held.files == ["./a.py"]
    until(lambda: "post-edit: running" in session.footer)
    asked_before = len(model.requests)
    if start == "a prompt":
        session.submit("next thing")
    elif start == "mail":
        Mailbox("peer").send(session.address, "next thing", kind="message")
    else:
        session.submit(f"/delegate echo --cwd {elsewhere} next thing")
    waits(session)
    assert len(model.requests) == asked_before
    held.release()
    assert "post-edit" not in model.wait_for("next thing").text
    session.wait_until_idle()
    assert not formatter.is_waiting()


@pytest.mark.parametrize("call", [READ, Call("peek")], ids=["read", "a custom tool"])
def test_a_tool_call_waits_even_with_no_hold_on_the_run(world, model, pi, formatter, call):
    pi.extension("peek", PEEK)
    _, held = call_at_a_closed_fence(model, pi, formatter, call)
    held.release()
    assert model.wait_for("x = 1").new == f"x = 1\n{MARK}"


def test_one_run_for_many_edits_by_tool_or_shell_and_none_for_reading(world, model, pi, formatter):
    model.on("edit it", [WRITE, Call("bash", {"command": "echo y > 'b c.py'"})])
    model.on("only read", lambda _: (world.project / "by-a-person.py").touch() or READ)
    session = pi.rpc()
    session.run("edit it")
    held = formatter.started()
    assert sorted(held.files) == ["./a.py", "./b c.py"]
    held.release()
    session.run("only read")
    world.mailbus("fence", "wait")
    assert not formatter.is_waiting()


def test_a_cancelled_wait_blocks_the_call_and_the_command_goes_on(world, model, pi, formatter):
    reader, held = call_at_a_closed_fence(
        model, pi, formatter, Call("bash", {"command": "touch ran"})
    )
    reader.request("abort")
    assert not (world.project / "ran").exists()
    world.mailbus("fence", "wait", "--timeout", "0.1", code=124)
    reader.submit("a cancelled run")
    waits(reader)
    reader.request("abort")
    held.release()
    reader.run("go on")
    assert not (world.project / "ran").exists()
    assert all("go on" in request.new for request in model.seen("a cancelled run"))


def test_a_reset_asks_it_to_stop_and_the_fence_holds_until_it_has(world, model, pi):
    formatter = Formatter(world, stubborn=True)
    model.on("edit it", WRITE)
    session = pi.rpc()
    session.run("edit it")
    held = formatter.started()
    session.request("new_session")
    held.asked_to_stop()
    session.submit("next thing")
    until(lambda: "stop requested" in session.footer or "agent waiting" in session.footer)
    assert not model.seen("next thing")
    held.release(code=1, output="stale complaint")
    model.wait_for("next thing")
    assert not any("stale complaint" in notice for notice in session.notices)


def test_a_change_of_session_during_a_wait_admits_nothing(world, model, pi, formatter):
    reader, held = call_at_a_closed_fence(
        model, pi, formatter, Call("bash", {"command": "touch ran"})
    )
    reader.request("new_session")
    held.release()
    reader.run("in the new one")
    assert not (world.project / "ran").exists()


def test_a_failure_tells_the_user_and_not_the_model(model, pi, formatter):
    session = pi.rpc()
    session.run("edit it")
    formatter.started().release(code=2, output="\x1b[31mbad syntax")
    assert "\x1b" not in session.notice("bad syntax")
    session.run("next thing")
    assert "bad syntax" not in model.requests[-1].text


def test_the_command_holds_the_fence_after_its_broker_is_killed(world, model, pi, formatter):
    session = pi.rpc()
    session.run("edit it")
    held = formatter.started()
    world.kill_broker(session.address)
    session.submit("next thing")
    waits(session)
    assert not model.seen("next thing")
    held.release()
    model.wait_for("next thing")


def test_a_hung_command_is_ended_by_fence_stop(world, model, pi, formatter):
    session = pi.rpc()
    session.run("edit it")
    held = formatter.started()
    session.submit("next thing")
    waits(session)
    world.mailbus("fence", "stop")
    held.ended()
    model.wait_for("next thing")


def test_settings_reach_a_live_session(world, model, pi):
    model.on("edit it", WRITE)
    session = pi.rpc()
    session.run("hello")
    formatter = Formatter(world)
    session.run("edit it")
    held = formatter.started()
    world.mailbus("config", "unset", "post-edit")
    session.submit("next thing")
    waits(session)
    held.release()
    # Presence still says idle as a run starts, and `run` would take this run's end for its own.
    until(lambda: session.settled == 3, "the end of the run that waited")
    session.run("edit it again")
    assert not formatter.is_waiting() and (world.project / "a.py").read_text() == "x = 1\n"


def test_a_missing_formatter_is_reported_and_opens_the_fence(world, model, pi):
    world.mailbus("config", "set", "post-edit", 'no-such-formatter "$@"')
    model.on("edit it", WRITE)
    session = pi.rpc()
    session.run("edit it")
    session.notice("not found")
    session.run("next thing")


def test_print_mode_waits_for_ruff_before_it_exits(world, model, pi):
    world.mailbus("config", "set", "post-edit", 'ruff format "$@"')
    model.on("edit it", Call("write", {"path": "a.py", "content": "x=[1,\n2]\n"}))
    pi.print("edit it")
    assert (world.project / "a.py").read_text() == "x = [1, 2]\n"


def test_a_command_agents_result_waits_too(world, formatter):
    world.agent("maker", command=["sh", "-c", "echo x > made.py; echo made"])
    status = world.delegate("maker", "go")
    held = formatter.started()
    assert held.files == ["./made.py"] and world.status(status["id"])["state"] == "running"
    held.release()
    assert world.outcome(status["id"])["body"] == "made\n"
