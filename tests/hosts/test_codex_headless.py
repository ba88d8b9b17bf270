"""What is particular to a Codex with no screen. test_every_headless.py has the rest."""

import os
import sys
import time

import pytest

from broker.caller import Caller
from broker.delegation.account import Usage
from broker.hosts.codex import accounts, arguments
from broker.hosts.codex.host import HOST
from broker.session.failures import Cause
from mailbus.errors import Refused
from tests.hosts.test_codex import PATCH, WITH_PATCHES
from tests.rig.codex import Codex
from tests.rig.model import Call, Failure, Tokens
from tests.rig.world import until

ELICITING_SERVER = """
import json, sys
def send(**message): print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)
for asked in map(json.loads, sys.stdin):
    if asked.get("method") == "initialize":
        about = {"serverInfo": {"name": "s", "version": "1"}, "capabilities": {"tools": {}}}
        send(id=asked["id"], result=asked["params"] | about)
    elif asked.get("method") == "tools/list":
        send(id=asked["id"], result={"tools": [{"name": "go", "inputSchema": {"type": "object"}}]})
    elif asked.get("method") == "tools/call":
        form = {"type": "object", "properties": {"region": {"type": "string"}}}
        params = {"message": "Which REGION?", "requestedSchema": form}
        send(id="q", method="elicitation/create", params=params)
    elif "id" in asked and "method" in asked:
        send(id=asked["id"], error={"code": -32601, "message": "unknown"})
"""


@pytest.fixture
def codex(world, model):
    world.agent("scout", "You are the SCOUT.", host="codex")
    return Codex(world, model)


def finish(world, task, *flags):
    return world.outcome(world.delegate("scout", task, "--headless", *flags)["id"])


def to_patch(codex):
    codex.configure(sandbox_mode="read-only", **WITH_PATCHES)
    return Call("apply_patch", PATCH), "made.txt"


def to_elicit(codex):
    server = {"command": sys.executable, "args": ["-c", ELICITING_SERVER], "required": True}
    codex.configure(mcp_servers={"s": server | {"default_tools_approval_mode": "approve"}})
    return Call("mcp__s::go"), "s: Which REGION?"


def to_ask(codex):
    codex.configure(features=codex.config["features"] | {"default_mode_request_user_input": True})
    options = [{"label": one, "description": one} for one in ("red", "blue")]
    question = {"id": "a", "header": "Colour", "question": "Which COLOUR?", "options": options}
    return Call("request_user_input", {"questions": [question]}), "Which COLOUR?"


def to_ask_in_passing(codex):
    codex.use_code_mode()
    return Call("request_user_input_async", {"questions": [{"title": "Which SIZE?"}]}), "SIZE?"


@pytest.mark.parametrize("kind", [to_patch, to_elicit, to_ask, to_ask_in_passing])
def test_each_kind_of_question_fails_the_attempt_with_its_words(world, model, codex, kind):
    call, words = kind(codex)
    model.on("the job", [call, Tokens(30, 10)])
    outcome = finish(world, "the job")
    assert outcome["reason"] == "needs-person" and words in outcome["body"], model.requests[-1].new
    assert not (world.project / "made.txt").exists()
    assert outcome["usage"]["input"] == 30


def test_a_subagents_question_and_tokens_are_its_delegates(world, model, codex):
    model.on("the job", [codex.background_helper("the errand"), Tokens(100, 10)])
    model.on("the errand", [codex.shell("echo STEP-$((1+1))"), Tokens(20, 2)])
    model.on("STEP-2", codex.permission_question())
    outcome = finish(world, "the job")
    assert outcome["reason"] == "needs-person" and codex.asks_about in outcome["body"]
    assert (outcome["usage"]["input"], outcome["usage"]["output"]) == (120, 12)


def test_a_subagent_is_stopped_at_the_budget(world, model, codex):
    model.on("the job", codex.background_helper("the errand"))
    model.on("the errand", [codex.shell("echo STEP-$((1+1))"), Tokens(90, 10)])
    assert finish(world, "the job", "--budget", 100)["reason"] == "budget"
    until(lambda: not world.delegates())
    assert not model.seen("STEP-2")


def test_a_compaction_counts_once(world, model, codex):
    codex.configure(model_auto_compact_token_limit=50_000)
    answers = iter([[codex.shell("true"), Tokens(60_000, 1)], ["A summary.", Tokens(500, 20)]])
    model.on("", lambda _request: next(answers, ["Finished.", Tokens(7, 300)]))
    outcome = finish(world, "the job", "--budget", 100_000)
    assert outcome["body"] == "Finished."
    assert (outcome["usage"]["input"], outcome["usage"]["output"]) == (60_507, 321)


def test_a_hook_that_awaits_review_is_a_question(world, model, codex):
    hook = {"type": "command", "command": "echo UNREVIEWED"}
    codex.configure(hooks={"PreToolUse": [{"hooks": [hook]}]})
    outcome = finish(world, "the job")
    assert outcome["reason"] == "needs-person" and "echo UNREVIEWED" in outcome["body"]
    until(lambda: not world.delegates())
    assert not model.requests


@pytest.mark.parametrize("level", ["trusted", "untrusted"])
def test_a_worktree_gets_the_same_request_as_in_a_window(world, model, codex, level):
    codex.configure(projects={str(world.project): {"trust_level": level}})
    before = (codex.folder / "config.toml").read_text()
    world.run("git", "init")
    world.run("git", "-c", "user.name=a", "-c", "user.email=a@b", "commit", "--allow-empty", "-mx")
    told = []
    for flags in (["--headless"], []):
        status = world.delegate("scout", "the job", "--worktree", "side", "--wait", *flags)
        request = model.requests[-1]
        system = request.system.replace(status["id"], "").replace(status["id"][:8], "")
        told.append((system, request.tools))
        world.mailbus("close", status["id"])
    assert told[0] == told[1]
    assert "side" not in (codex.folder / "config.toml").read_text().replace(before, "")


def test_it_asks_only_about_a_folder_of_which_its_settings_say_nothing(world, model, codex):
    def asks(folder):
        return HOST.asks_before_starting(Caller(str(folder), dict(os.environ)))

    (world.project / "sub").mkdir()
    assert not asks(world.project) and asks(world.project / "sub")
    world.run("git", "init")
    assert not asks(world.project / "sub")
    codex.configure(projects={})
    assert finish(world, "the job")["reason"] == "needs-person" and not model.requests


def test_a_limit_pauses_until_the_second_that_the_provider_gives(world, model, codex):
    resets_at = int(time.time()) + 3 * 86400
    headers = {"x-codex-primary-used-percent": "100", "x-codex-primary-reset-at": str(resets_at)}
    error = {"type": "usage_limit_reached", "resets_at": resets_at}
    model.on("the job", [codex.shell("echo STEP-$((1+1))"), Tokens(100, 20)])
    model.on("STEP-2", Failure("The usage limit has been reached", 429, error, headers))
    outcome = finish(world, "the job")
    assert (outcome["reason"], outcome["usage"]["input"]) == ("usage-limit", 100)
    assert world.delegate("scout", "more", "--headless")["paused_until"] == resets_at


def test_only_news_of_a_response_is_counted():
    def count(total, last):
        tokens = {"outputTokens": 1, "cachedInputTokens": 2, "cacheWriteInputTokens": 3}
        usage = {"total": {"inputTokens": total}, "last": tokens | {"inputTokens": last}}
        return meter.follow("thread/tokenUsage/updated", {"threadId": "t", "tokenUsage": usage})

    meter = accounts.Meter()
    assert count(50, 10) is None
    meter.follow("turn/started", {"threadId": "t"})
    assert [count(50, 10), count(60, 10), count(60, 10)] == [None, Usage(5, 1, 2, 3), None]


@pytest.mark.parametrize(
    ("info", "cause"),
    [
        (None, Cause()),
        ("unauthorized", Cause("unauthorized")),
        ({"httpConnectionFailed": {"httpStatusCode": 401}}, Cause("httpConnectionFailed", 401)),
        ({"newer": "kind"}, Cause("newer")),
    ],
)
def test_each_shape_of_error_gives_a_cause(info, cause):
    limits = {"primary": {"usedPercent": 40, "resetsAt": 5}, "secondary": None}
    assert accounts.cause_of({"codexErrorInfo": info}, limits) == cause


def test_what_a_listener_adds_for_the_screen_is_applied_or_refused():
    method, params = arguments.opening(["resume", "id", "--model=m", "-s", "read-only", "-ca=1"])
    assert (method, params["threadId"]) == ("thread/resume", "id")
    assert (params["model"], params["sandbox"]) == ("m", "read-only")
    with pytest.raises(Refused, match="--image"):
        arguments.opening(["-i", "a.png"])


def test_codex_exec_leaves_no_window_of_a_failed_delegate(world, model, codex):
    server = {"command": "mailbus", "args": ["mcp"], "env_vars": list(world.env), "required": True}
    codex.configure(mcp_servers={"mailbus": server | {"default_tools_approval_mode": "approve"}})
    model.on("", codex.mcp_tool("mailbus_wait"))
    model.on("hand over", codex.mcp_tool("delegate", agent="scout", task="the job"))
    model.on("", Failure("Something BROKE."), model="m2")
    model.on("Something BROKE.", "It failed.", model="m1")
    world.agent("scout", "You are the SCOUT.", host="codex", model="m2")
    world.run("codex", "exec", "--skip-git-repo-check", "-s", "read-only", input="hand over")
    [status] = world.json("status", "--all")
    assert (status["status"], status["headless"]) == ("failed", False)
    until(lambda: not world.tmux.windows(), world.tmux.windows)
