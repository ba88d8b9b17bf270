"""What real Codex does with a tool's return: it cuts long ones, and a cell outlives its turn."""

import os
import re

import pytest

from mailbus import Mailbox, presence
from mailbus.store import Store
from tests.rig.codex import CODE_MODE_ONLY, Codex, Window
from tests.rig.model import Call, Gate
from tests.rig.world import until

AGAIN = "Offered again"


@pytest.fixture
def codex(world, model):
    return Codex(world, model)


@pytest.fixture
def peer(world):
    (mailbox := Mailbox("peer")).create()
    return mailbox


def script(call, yield_after=30_000):
    pragma = f'// @exec: {{"yield_time_ms": {yield_after}}}'
    return Call("exec", f"{pragma}\ntext(await tools.mcp__mailbus__{call})")


def with_our_server(world, codex, model_name):
    server = {
        "command": "mailbus",
        "args": ["mcp", "--as", "me", "--root", str(world.root)],
        "default_tools_approval_mode": "approve",
        "required": True,
        "startup_timeout_sec": 60,
    }
    codex.configure(model=model_name, mcp_servers={"mailbus": server})


def started_in_code_mode(world, *command):
    window = Window(world, None, world.tmux.open(*command))
    window.wait_for("Astra")
    [session] = until(lambda: presence.everyone(Store()))
    return window, session.address


def wait_until_read(world, address):
    until(lambda: os.listdir(world.root / address / "cur") and not list(Mailbox(address).peek()))


@pytest.mark.parametrize("model_name", ["gpt-5.5", CODE_MODE_ONLY])
def test_five_large_results_all_arrive_whole_and_once(world, model, codex, model_name):
    def call(tool, **arguments):
        if model_name == CODE_MODE_ONLY:
            return script(f"{tool}({arguments})")
        return codex.mcp_tool(tool, **arguments)

    world.agent("large", command=["sh", "-c", "cat; seq 10000 12850 | tr '\n' ' '; echo END"])
    with_our_server(world, codex, model_name)
    finished = Gate(call("mailbus_wait", seconds=0))
    steps = [call("delegate", agent="large", task=f"task-{n}") for n in range(5)] + [finished]
    model.on("", lambda _: steps.pop(0) if steps else call("mailbus_wait", seconds=0))
    model.on("Nothing has come", "all read")
    run = world.start(
        "codex", "exec", "--skip-git-repo-check", "-s", "danger-full-access", "go", stdin=None
    )
    finished.reached()
    until(lambda: [one["status"] for one in world.json("status", "--all")] == ["done"] * 5)
    finished.open()
    assert "all read" in run.communicate()[0]

    returns = [request.new for request in model.seen("Result from")]
    numbers = " ".join(map(str, range(10000, 12851)))
    assert [text.count(numbers) for text in returns] == [1] * 5
    assert ["More is waiting" in text for text in returns] == [True] * 4 + [False]
    assert len({re.search(r"task-\d", text)[0] for text in returns}) == 5


def test_a_wait_that_outlives_its_turn_loses_nothing(world, model, codex, peer):
    with_our_server(world, codex, CODE_MODE_ONLY)
    model.on("first turn", script("mailbus_wait({})", yield_after=200))
    model.on("Script running", "I have stopped waiting")
    model.on("next turn", script("mailbus_wait({seconds: 0})"))
    model.on("the news", "I have the news")
    window, address = started_in_code_mode(world, "codex")
    window.submit("first turn")
    window.wait_for("I have stopped waiting")
    peer.send(address, "the news", kind="message")
    wait_until_read(world, address)
    window.submit("next turn")
    assert AGAIN in model.wait_for("the news").new
    window.wait_for("I have the news")
    window.submit("next turn, again")
    model.wait_for("Nothing has come")


def test_an_asks_answer_is_seen_once_whenever_it_comes(world, model, codex, peer):
    def ask(turn, yield_after):
        call = f"session_mail_ask({{to: 'peer', message: '{turn}?'}})"
        model.on(f"{turn} turn", script(call, yield_after))
        window.submit(f"{turn} turn")
        return until(lambda: [mail.envelope for mail in peer.receive()])[0]

    codex.configure(model=CODE_MODE_ONLY)
    window, address = started_in_code_mode(world, "mailbus", "run", "codex")
    model.on("answer in time", "the first is over")
    peer.reply(ask("first", 30_000), "answer in time")
    window.wait_for("the first is over")

    # The answer comes while the turn lasts, but the model never goes back to the cell.
    busy = model.on("Script running", Gate("the second is over"))
    model.on("answer to the cell", "the repeat is over")
    question = ask("second", 200)
    busy.reached()
    peer.reply(question, "answer to the cell")
    wait_until_read(world, address)
    busy.open()
    assert AGAIN in model.wait_for("answer to the cell").new
    window.wait_for("the repeat is over")

    model.on("Script running", ending := Gate("the third is over"))
    question = ask("third", 200)
    ending.open()
    until(lambda: not presence.of(Store(), address).waiting_on)
    peer.reply(question, "answer too late")
    wait_until_read(world, address)
    window.submit("last turn")
    conversation = model.wait_for("last turn").text
    assert [conversation.count(f"answer {one}") for one in ("in time", "to the", "too")] == [1] * 3
