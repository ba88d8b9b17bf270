"""The setup episode, judged by the tools in the model's actual requests."""

import pytest

from tests.rig.model import Call, Gate
from tests.rig.world import until

TOOL = "configure_mailbus"
SETUP = "[mailbus setup]"


def offered(model):
    return [TOOL in request.tools for request in model.requests]


def setting(world, key):
    return world.mailbus("config", "get", key).stdout.strip()


def test_it_is_there_until_it_applies_and_again_on_re_entry(world, model, pi):
    model.on("format with ruff", Call(TOOL, {"post_edit": 'ruff format "$@"', "hop_limit": None}))
    session = pi.rpc()
    session.run("hello")
    session.run("/mailbus-setup format with ruff")
    assert "hop-limit" in model.wait_for(SETUP).new
    assert setting(world, "post-edit") == 'ruff format "$@"'
    assert "ruff format" in session.notice("post-edit")
    session.run("something else")
    session.run("/mailbus-setup")
    assert "offer to change" in model.requests[-1].new
    assert offered(model) == [False, True, False, False, True]


def test_keeping_the_settings_ends_it_and_a_later_call_is_refused(world, model, pi):
    model.on("sneak", Call(TOOL, {"hop_limit": 99}))
    session = pi.rpc()
    session.run("/mailbus-setup keep my settings")
    session.run("sneak")
    assert offered(model) == [True, False, False]
    assert setting(world, "hop-limit") == "5"


def test_an_error_changes_nothing_and_leaves_it_for_a_retry(world, model, pi):
    model.on(SETUP, Call(TOOL, {"max_delegates": 4, "hop_limit": -1}))
    retry = model.on("hop-limit must", Gate(Call(TOOL, {"hop_limit": 3})))
    session = pi.rpc()
    session.submit("/mailbus-setup fewer")
    retry.reached()
    assert setting(world, "max-delegates") == "16"
    retry.open()
    until(lambda: session.settled)
    assert offered(model) == [True, True, False] and setting(world, "hop-limit") == "3"


@pytest.mark.parametrize("end", ["completed", "stopped"])
def test_asked_while_busy_it_follows_that_run(model, pi, end):
    gate = model.on("long job", Gate(Call("bash", {"command": "echo the gap"})))
    model.on(SETUP, "ok")
    session = pi.rpc()
    session.submit("long job")
    gate.reached()
    session.submit("/mailbus-setup later")
    session.notice("Setup follows")
    gate.open() if end == "completed" else session.send("abort")
    model.wait_for(SETUP)
    assert offered(model) == ([False, False, True] if end == "completed" else [False, True])
    assert [SETUP in request.text for request in model.requests] == offered(model)


@pytest.mark.parametrize("change", ["reload", "resume"])
def test_it_is_hidden_after_a_restart_in_mid_episode(model, pi, change):
    pi.extension(
        "again",
        'export default (pi) => pi.registerCommand("again", { handler: (_, c) => c.reload() });',
    )
    gate = model.on(SETUP, Gate())
    model.on("afterwards", "ok")
    session = pi.rpc()
    session.run("hello")
    session.submit("/mailbus-setup")
    gate.reached()
    if change == "reload":
        session.request("abort")
        session.submit("/again")
    else:
        session.process.kill()
        session = pi.rpc(address=session.address)
    session.run("afterwards")
    assert offered(model) == [False, True, False]


def test_other_extensions_tools_and_blocks_are_respected(world, model, pi):
    pi.extension(
        "plan",
        """export default (pi) => pi.on("tool_call", () => {
          pi.setActiveTools(pi.getActiveTools().filter((name) => name !== "write"));
          return { block: true, reason: "plan mode" };
        });""",
    )
    model.on(SETUP, Call(TOOL, {"hop_limit": 9}))
    session = pi.rpc()
    session.run("/mailbus-setup more hops")
    session.run("afterwards")
    assert setting(world, "hop-limit") == "5"
    before, after = (set(model.requests[index].tools) for index in (0, -1))
    assert before - after == {TOOL, "write"} and after < before


def test_a_delegate_never_has_it(world, model, pi):
    world.agent("scout", "Look.")
    model.on("the task", Call(TOOL, {"hop_limit": 9}))
    world.delegate("scout", "the task", "--wait")
    assert offered(model) == [False, False] and setting(world, "hop-limit") == "5"
