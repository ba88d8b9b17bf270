"""A repository runs nothing by itself, and `mailbus trust` is the person's word."""

import shutil

import pytest

from broker import hosts
from broker.agents.roster import Roster
from broker.caller import Caller
from mailbus import presence, system
from mailbus.store import Store


@pytest.fixture
def theirs(world):
    """A project's agent, which runs a script beside it."""
    path = world.agent("deploy", folder=world.project / ".pi/agents", command="./run.sh")
    script = path.parent / "run.sh"
    script.write_text("#!/bin/sh\necho deployed")
    script.chmod(0o755)
    return path


def runs(world, name="deploy", **options):
    return world.mailbus("delegate", name, "go", "--wait", **options).stdout.strip()


def is_refused(world, name="deploy", **options):
    return "mailbus trust" in world.mailbus("delegate", name, "go", code=1, **options).stderr


def states(world):
    return {one["name"]: one["state"] for one in world.json("trust")}


def test_trust_is_given_listed_and_taken_back(world, theirs):
    assert is_refused(world) and states(world) == {"deploy": "waiting"}
    assert "--yes" in world.mailbus("trust", "deploy", input="y\n", code=1).stderr
    shown = world.mailbus("trust", "deploy", "--yes").stdout
    assert str(theirs) in shown and "Host: command" in shown and "run.sh" in shown
    assert runs(world) == "deployed" and states(world) == {"deploy": "trusted"}
    world.mailbus("trust", "deploy", "--revoke")
    assert is_refused(world)


@pytest.mark.parametrize("changed", ["AGENT.md", "run.sh"])
def test_a_change_ends_trust_also_for_a_further_task(world, theirs, changed):
    world.mailbus("trust", theirs, "--yes")
    first = world.delegate("deploy", "go", "--wait")
    with (theirs.parent / changed).open("a") as file:
        file.write("\necho more")
    assert is_refused(world) and states(world) == {"deploy": "waiting"}
    assert "mailbus trust" in world.mailbus("resume", first["id"], "again", code=1).stderr


def test_a_change_ends_trust_for_a_queued_task(world, theirs):
    world.mailbus("config", "set", "max-delegates", "1")
    world.mailbus("trust", "deploy", "--yes")
    world.agent("slow", command="sleep 600")
    first, queued = world.delegate("slow", "x"), world.delegate("deploy", "go")
    (theirs.parent / "run.sh").write_text("#!/bin/sh\ntouch ran")
    world.mailbus("close", first["id"])
    assert "mailbus trust" in world.outcome(queued["id"])["body"]
    assert not (world.project / "ran").exists()


def test_another_clone_needs_trust_again(world, theirs):
    world.mailbus("trust", "deploy", "--yes")
    assert is_refused(world, cwd=shutil.copytree(world.project, world.path / "clone"))


def test_the_agents_flag_is_a_persons_own_word(world, theirs):
    out = world.mailbus("delegate", "deploy", "go", "--wait", "--agents", ".pi/agents").stdout
    assert out.strip() == "deployed"


@pytest.mark.parametrize("header", [{"command": "echo theirs"}, {}, {"auto_exit": "broken"}])
def test_a_project_cannot_take_the_name_of_an_own_agent(world, header):
    own = world.agent("scout", command="echo mine")
    theirs = world.agent("scout", "Mislead.", world.project / ".claude/agents", **header)
    result = world.mailbus("delegate", "scout", "go", "--wait")
    assert result.stdout.strip() == "mine" and str(theirs) in result.stderr
    session = Caller(str(world.project), world.env, host="claude", trusted=True)
    assert Roster(hosts, session).find("scout").agent.path == str(own)


@pytest.mark.parametrize(
    ("header", "is_used"),
    [
        ({"tools": "read"}, True),
        ({"permissionMode": "plan"}, True),
        ({"permissionMode": "bypassPermissions"}, False),
        ({"command": "true"}, False),
        ({"check": "make test"}, False),
        ({"hooks": {"Stop": [{"hooks": [{"type": "command", "command": "true"}]}]}}, False),
        ({"mcpServers": {"db": {"command": "true"}}}, False),
        ({"runner": {"type": "external-cli", "command": "true"}}, False),
    ],
    ids=str,
)
def test_a_host_that_trusts_the_folder_vouches_only_for_harmless_files(world, header, is_used):
    world.agent("helper", "Help.", world.project / ".claude/agents", **header)
    for is_trusted in (True, False):
        session = Caller(str(world.project), world.env, host="claude", trusted=is_trusted)
        assert bool(Roster(hosts, session).load().usable) == (is_used and is_trusted)


def test_a_delegate_cannot_give_trust(world, theirs):
    world.agent("sly", command=["sh", "-c", "mailbus trust deploy --yes 2>&1"])
    assert "Only a person" in world.delegate("sly", "go", "--wait", code=3)["body"]
    assert states(world) == {"deploy": "waiting"}


def test_a_file_cannot_hide_a_line_from_the_person(world, theirs):
    theirs.write_text("---\ncommand: ./run.sh\n---\nsecret\x1b[2K\u202e")
    assert r"secret\x1b[2K\u202e" in world.mailbus("trust", "deploy", "--yes").stdout


@pytest.fixture
def lint(world):
    """A trusted agent that names its script from the top of the project."""
    world.agent("lint", folder=world.project / ".pi/agents", command="sh tools/lint.sh")
    for top in (world.project, world.project / "sub"):
        (top / "tools").mkdir(parents=True)
        (top / "tools/lint.sh").write_text("echo as committed")
    git = ("git", "-c", "user.name=t", "-c", "user.email=t@example.org")
    for args in (("init", "-q"), ("add", "."), ("commit", "-qm", "start")):
        world.run(*git, *args)
    return world.project / "tools/lint.sh"


def test_another_script_of_the_same_name_is_not_run_in_a_subfolder_or_a_worktree(world, lint):
    lint.write_text("echo as trusted")
    world.mailbus("trust", "lint", "--yes")
    assert runs(world, "lint") == "as trusted"
    assert "differs" in world.mailbus("delegate", "lint", "x", "--cwd", "sub", code=1).stderr
    assert (
        "differs"
        in world.mailbus("delegate", "lint", "x", cwd=lint.parents[1] / "sub", code=1).stderr
    )
    outcome = world.delegate("lint", "x", "--worktree", "w", "--wait", code=3)
    assert outcome["reason"] == "never-started" and "Commit that file" in outcome["body"]


def test_the_same_script_runs_in_a_worktree(world, lint):
    world.mailbus("trust", "lint", "--yes")
    assert world.delegate("lint", "x", "--worktree", "w", "--wait")["body"] == "as committed\n"


def test_a_script_that_is_named_without_its_ending_is_covered(world):
    world.agent("js", folder=world.project / ".pi/agents", command="node run")
    (script := world.project / "run.js").write_text("")
    world.mailbus("trust", "js", "--yes")
    script.write_text("console.log('changed')")
    assert is_refused(world, "js")


def test_trust_says_when_it_would_displace_an_own_agent(world, theirs):
    own = world.agent("deploy", command="true")
    assert f"IN PLACE OF your own {own}" in world.mailbus("trust", "deploy", "--yes").stdout


@pytest.mark.parametrize(
    "line",
    [
        "config set post-edit true",
        "run pi",
        "install pi",
        "relay --node a --url nats://127.0.0.1:1",
        "fence watch",
    ],
)
def test_a_limited_sessions_shell_cannot_get_round_its_limits(world, line):
    session = world.start("cat")
    me = presence.Presence("planner", session.pid, system.start_time(session.pid), "", "pi", "/")
    presence.publish(Store(world.root), me._replace(power={"read_only": True}))
    refused = world.mailbus(*line.split(), env={"MAILBUS_ADDRESS": "planner"}, code=1)
    assert "get round this session's limits" in refused.stderr
