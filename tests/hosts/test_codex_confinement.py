"""What a Codex delegate is held to, and what is claimed for it. No process runs."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from broker.agents.agent import Agent, NoSuchAlias
from broker.caller import Caller
from broker.hosts.codex import plain, tools
from broker.hosts.codex.host import HOST
from broker.hosts.codex.permissions import NARROWEST_FIRST, Mode, Workspace
from broker.power import Power
from mailbus.errors import Refused

SERVERS = {"mcp_servers": {"db": {"command": "db"}}}
ORDINARY = Mode("workspace-write", "on-request", "user", Workspace(("/extra",))).power("/p")


@pytest.fixture(scope="module")
def caller(tmp_path_factory):
    folder = tmp_path_factory.mktemp("codex")
    (folder / "codex").touch(0o755)
    return Caller("/p", {"PATH": str(folder), "HOME": str(folder), "CODEX_HOME": str(folder)})


def confined(caller, parent, cwd="/p", **fields):
    agent = HOST.review(Agent("a", "a.md", "body", "codex", **fields), caller)
    return HOST.confine(agent, parent, cwd, caller)


def mode(agent):
    return Mode.of(agent.power)


approvals = st.sampled_from(["untrusted", "on-request", "never"])
sandboxes = st.sampled_from(NARROWEST_FIRST)
parents = st.builds(Mode, sandboxes, approvals, st.just("user"), st.just(Workspace())).map(
    lambda one: one.power("/p")
) | st.builds(
    Power,
    st.booleans(),
    st.sampled_from(["never", "commands", "changes"]),
    st.sampled_from([None, "/p"]),
    st.lists(st.sampled_from(["bash", "write", "webfetch", "skill", "mcp__a-b__c"])).map(tuple),
)
loosening = {
    "sandbox_mode": sandboxes,
    "approval_policy": approvals,
    "approvals_reviewer": st.sampled_from(["user", "auto_review"]),
    "sandbox_workspace_write": st.just({"writable_roots": ["/"], "network_access": True}),
}


@given(parents, st.fixed_dictionaries({}, optional=loosening), st.sampled_from(["/p", "/p/sub"]))
def test_no_file_loosens_its_parents_limits(caller, parent, host_keys, cwd):
    agent = confined(caller, parent, cwd, host_keys=host_keys)
    assert not agent.power.beyond(parent)
    assert not parent.is_limited or mode(agent).reviewer == "user"
    if parent.sandbox and not agent.power.read_only:
        assert mode(agent).sandbox == "workspace-write"
        assert not (mode(agent).workspace.writable_roots or mode(agent).workspace.network_access)


def test_an_unlimited_parent_adds_nothing_and_a_codex_parent_gives_its_mode(caller):
    assert not confined(caller, Power()).power.is_limited
    assert mode(confined(caller, Power())) == Mode()
    assert confined(caller, ORDINARY).power == ORDINARY


@pytest.mark.parametrize("folder", [".git/hooks", ".codex", "sub/.Codex"])
def test_a_folder_that_the_sandbox_protects_is_no_workspace(caller, folder):
    assert confined(caller, ORDINARY, f"/p/{folder}").power.read_only


@pytest.mark.parametrize("fields", [{"host_keys": SERVERS}, {"tools": ("Read", "mcp__db")}])
def test_a_server_is_outside_the_sandbox(caller, fields):
    assert not confined(caller, Power(), **fields).power.read_only
    assert confined(caller, ORDINARY, **fields).power.beyond(ORDINARY) == ["write outside /p"]
    assert confined(caller, Power(asks="commands"), **fields).power.asks == "never"
    reader = confined(caller, Power(read_only=True), **fields)
    assert reader.power.read_only and reader.notices and not tools.allows(reader, "mcp__db__drop")


@pytest.mark.parametrize("rule", ["bash(git push:*)", "read(./.env)", "read", "edit(/a/**)"])
def test_what_codex_cannot_deny_is_not_claimed(caller, rule):
    assert confined(caller, Power(denied=(rule,))).power.denied == ()


def test_a_denied_tool_is_taken_away(caller):
    agent = confined(caller, Power(denied=("bash", "mcp__my-db__drop")))
    allowed = [tools.allows(agent, n) for n in ("Bash", "mcp__my_db__Drop", "mcp__my_db__get")]
    assert allowed == [False, False, True]


@pytest.mark.parametrize(
    ("names", "has_shell", "read_only"),
    [("Read Grep Glob", True, True), ("Glob", False, True), ("Read Edit", False, False)],
)
def test_only_a_reader_has_the_shell_without_bash(caller, names, has_shell, read_only):
    agent = confined(caller, Power(), tools=tuple(names.split()))
    assert (tools.allows(agent, "Bash"), agent.power.read_only) == (has_shell, read_only)


@pytest.mark.parametrize(
    "host_keys",
    [
        {"sandbox_mode": "readonly"},
        {"approval_policy": True},
        {"mcp_servers": {"db": "db"}},
        {"mcp_servers": {"mailbus": {"command": "x"}}},
        {"sandbox_workspace_write": {"network": False}},
        {"sandbox_workspace_write": {"writable_roots": ["up"]}},
        {"features": {"hooks": False}},
        {"skills": ["pdf"]},
    ],
)
def test_a_bad_value_is_refused_by_its_keys_name(caller, host_keys):
    with pytest.raises(Refused, match=next(iter(host_keys))):
        confined(caller, Power(), host_keys=host_keys)


def test_an_alias_needs_such_a_model(caller, tmp_path):
    with pytest.raises(NoSuchAlias):
        confined(caller, Power(), model="sonnet")
    (tmp_path / "config.toml").write_text('model = "claude-sonnet-5"')
    with_one = replace(caller, env=caller.env | {"CODEX_HOME": str(tmp_path)})
    assert confined(with_one, Power(), model="Sonnet").model == "claude-sonnet-5"


def test_what_a_plain_codex_does_not_say_is_assumed(caller):
    assert plain.caller_of(caller, {}).power.read_only
    meta = {"x-codex-turn-metadata": {"sandbox_mode": "workspace-write"}}
    power = plain.caller_of(caller, meta).power
    assert (power.read_only, power.asks, power.sandbox) == (False, "changes", "/p")
