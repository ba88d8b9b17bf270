"""What Claude Code's modes, rules and keys mean for power, decided with no process."""

import itertools
import json

import pytest

from broker.agents import agent as agent_file
from broker.agents.agent import Agent
from broker.caller import Caller
from broker.hosts.claude import guard, permissions
from broker.hosts.claude.agent_keys import MODES
from broker.hosts.claude.host import HOST
from broker.hosts.claude.permissions import Mode
from broker.power import Power
from mailbus.errors import Refused
from tests.rig.world import REPOSITORY

HOOKS = {"PreToolUse": [{"matcher": "Bash", "hooks": [{"type": "command", "command": "false"}]}]}


@pytest.fixture
def caller(world):
    world.add_pinned("claude")
    return Caller(str(world.project), world.env)


def session(mode, sandbox=None, held_by=None, **rules):
    listed = [{"behavior": kind, "rule": rule} for kind in rules for rule in rules[kind]]
    facts = {"mode": mode, "rules": listed, "sandbox": sandbox or {}, "guard": held_by}
    return permissions.power_of(Caller("/project", {}, facts=facts))


def reviewed(caller, tools=None, **keys):
    return HOST.review(Agent("a", "a.md", "Work.", "claude", tools=tools, host_keys=keys), caller)


def confined(caller, parent, tools=None, cwd=None, **keys):
    return HOST.confine(reviewed(caller, tools, **keys), parent, cwd or caller.cwd, caller)


@pytest.mark.parametrize(
    ("power", "read_only", "asks"),
    [
        (session("plan"), True, "changes"),
        (session("a-new-mode"), True, "changes"),
        (permissions.power_of(Caller("/", {}, facts={"mode": "auto"})), True, "changes"),
        (session("default", allow=["Bash"]), False, "changes"),
        (session("dontAsk"), False, "changes"),
        (session("acceptEdits", allow=["Bash(ls:*)"]), False, "commands"),
        (session("acceptEdits", allow=["Bash"]), False, "never"),
        (session("auto"), False, "never"),
        (session("auto", ask=["Bash"]), False, "commands"),
        (session("bypassPermissions"), False, "never"),
        (session("bypassPermissions", ask=["Write"]), False, "changes"),
    ],
)
def test_what_a_mode_allows(power, read_only, asks):
    assert (power.read_only, power.asks) == (read_only, asks)


def test_rules_and_the_sandbox_are_limits():
    deny = ["Write", "Glob", "Bash(git Push:*)", "mcp__mailbus__session_mail_send"]
    power = session("auto", {"enabled": True}, deny=deny, ask=["Bash(rm:*)"])
    assert power.sandbox == "/project"
    assert power.denied == (
        *("write", "find", "ls", "bash(git Push:*)", "session_mail_send", "bash(rm:*)"),
    )


def test_a_plain_shell_adds_no_limit(caller):
    power = confined(caller, Power()).power
    assert not power.is_limited and Mode.of(power) == Mode()


def test_a_file_never_loosens_its_parents_mode(caller):
    for parents, own in itertools.product(MODES, (*MODES, None)):
        parent = session(parents, deny=["Write"], ask=["Bash(rm:*)"])
        power = confined(caller, parent, **({"permissionMode": own} if own else {})).power
        mode, strictest = Mode.of(power), min(parents, own or parents, key=MODES.index)
        assert mode.name == strictest.replace("plan", "dontAsk")
        assert power.read_only == (strictest == "plan") and not power.beyond(parent)
        running = session(mode.name, held_by=power.mode.get("guard"), deny=mode.deny, ask=mode.ask)
        assert not running.beyond(parent)


def test_accepting_edits_does_not_move_to_another_folder(world, caller):
    power = confined(caller, session("acceptEdits"), cwd=str(world.home)).power
    assert Mode.of(power).name == "default"


def test_another_hosts_denials_take_every_tool_that_does_the_same(caller):
    parent = Power(denied=("bash", "edit", "view_image", "read(.env)"))
    power = confined(caller, parent).power
    expected = ["Bash", "Monitor", "PowerShell", "Edit", "NotebookEdit", "Read(.env)"]
    assert Mode.of(power).deny == expected and not power.beyond(parent)


def test_the_readmes_scout_only_reads(caller):
    path = str(REPOSITORY / "examples/agents/scout.md")
    scout = HOST.review(agent_file.load("scout", path, "claude", ("claude",)), caller)
    assert HOST.confine(scout, Power(), caller.cwd, caller).power.read_only


@pytest.mark.parametrize("keys", [{"hooks": HOOKS}, {"mcpServers": {"s": {"command": "s"}}}])
def test_a_hook_or_a_server_is_held_by_no_limit(caller, keys):
    for parent in (Power(read_only=True), Power(asks="changes"), Power(sandbox=caller.cwd)):
        assert confined(caller, parent, ("Read",), **keys).power.beyond(parent)


def test_commands_are_sandboxed_only_where_claude_code_can_do_it(world, caller):
    parent = Power(sandbox=caller.cwd)
    assert confined(caller, parent).power.beyond(parent)
    for name in ("bwrap", "socat"):
        (world.bin / name).touch(0o755)
    power = confined(caller, parent).power
    assert not power.beyond(parent) and Mode.of(power).sandbox["allowUnsandboxedCommands"] is False
    (world.home / ".claude").mkdir()
    for opening in (
        {"sandbox": {"excludedCommands": ["docker"]}},
        {"permissions": {"additionalDirectories": ["/srv"]}},
        {"permissions": {"allow": ["Edit(//srv/**)"]}},
    ):
        (world.home / ".claude/settings.json").write_text(json.dumps(opening))
        assert confined(caller, parent).power.beyond(parent)


@pytest.mark.parametrize(
    ("limits", "call", "decision"),
    [
        ({"read_only": True}, {"tool": "Bash", "is_read": True}, None),
        ({"read_only": True}, {"tool": "Bash", "rule": "Bash"}, "deny"),
        ({"read_only": True}, {"tool": "mcp__db__drop", "is_read": True}, "deny"),
        ({"read_only": True}, {"tool": "Agent", "is_read": True}, "deny"),
        ({"asks": "commands"}, {"tool": "Write"}, None),
        ({"asks": "changes"}, {"tool": "NotebookEdit"}, "ask"),
        ({"asks": "commands"}, {"tool": "Skill"}, "ask"),
        ({"asks": "changes", "granted": ["Bash(ls)"]}, {"tool": "Bash", "rule": "Bash(ls)"}, None),
        ({"asks": "changes", "granted": ["Bash(ls)"]}, {"tool": "Bash", "rule": "Bash"}, "ask"),
        ({"asks": "changes", "granted": []}, {"tool": "Bash", "hook": "PreToolUse"}, "ask"),
        ({"folder": "/a"}, {"tool": "Edit", "path": "/a/b"}, None),
        ({"folder": "/a"}, {"tool": "Edit", "path": "/a/../b"}, "deny"),
        ({"folder": "/a"}, {"tool": "EnterWorktree"}, "deny"),
        ({"denied": ("mcp__docs",)}, {"tool": "mcp__Docs__search"}, "deny"),
    ],
)
def test_the_guard(limits, call, decision):
    objection = guard.objection(guard.Guard(**limits), guard.Call(**call))
    assert (objection and objection.decision) == decision


def test_a_tool_that_is_merely_absent_is_left_out_with_a_notice(world, caller):
    (world.project / ".mcp.json").write_text(json.dumps({"mcpServers": {"my.docs": {}}}))
    absent = ("view_image", "NotebookRead", "mcp__gone__x", "some-plugin")
    agent = reviewed(caller, ("LS", "mcp__my_docs__search", *absent))
    assert agent.tools == ("Glob", "mcp__my_docs__search")
    assert ", ".join(absent) in agent.notices[0]
    assert reviewed(caller, absent).tools == ()
    for misspelt in ("Raed", "web-fetch", "Frobnicate"):
        with pytest.raises(Refused, match="has no tool"):
            reviewed(caller, (misspelt,))


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"permissionMode": "plna"}, "Did you mean plan"),
        ({"permissionMode": True}, "permissionMode"),
        ({"maxTurns": 0}, "maxTurns"),
        ({"maxTurns": "many"}, "maxTurns"),
        ({"hooks": {"PreTooluse": []}}, "Did you mean PreToolUse"),
        ({"hooks": {"Stop": [{"type": "command", "command": "x"}]}}, "hooks"),
        ({"hooks": {"Stop": [{"hooks": [{"type": "command"}]}]}}, "has no command"),
        ({"skills": ["../../secret"]}, "skills names"),
        ({"mcpServers": ["gone"]}, "mcpServers names"),
        ({"mcpServers": {"s": {"url": "http://localhost"}}}, "has no command"),
        ({"mcpServers": {"mailbus": {"command": "x"}}}, "Rename it"),
    ],
)
def test_a_bad_value_is_refused(caller, keys, said):
    with pytest.raises(Refused, match=said):
        reviewed(caller, **keys)
