"""A shell's delegations are its checkout's, and names mean the latest unless work is at stake."""

import pytest

from tests.rig.world import until


@pytest.fixture
def other(world):
    for checkout in (world.project, world.path / "other"):
        (checkout / ".git").mkdir(parents=True)
        (checkout / ".git/HEAD").touch()
        (checkout / "src").mkdir()
    return world.path / "other"


def test_each_checkout_has_its_own_list_names_limit_and_close_all(world, held, other):
    world.mailbus("config", "set", "max-delegates", "1")
    ours = world.delegate("held", "ours", "--label=same", cwd=world.project / "src")
    our_run = held.started()
    theirs = world.delegate("held", "theirs", "--label=same", cwd=other)
    their_run = held.started()
    assert [one["id"] for one in world.json("status")] == [ours["id"]]
    assert world.json("status", "held-same", cwd=other / "src")[0]["id"] == theirs["id"]
    assert world.json("status", ours["id"][:8], cwd=other)[0]["id"] == ours["id"]
    assert len(world.json("status", "--all")) == 2
    assert [one["id"] for one in world.json("close", "--all", cwd=other)] == [theirs["id"]]
    their_run.ended()
    our_run.finish()
    assert world.json("wait", ours["id"], cwd=other)[0]["status"] == "done"


def test_a_repeated_name(world, held):
    world.agent("echo", command="cat")
    for task in ("old", "new"):
        world.delegate("echo", task, "--label=x", "--wait")
    until(lambda: not world.tmux.windows())
    assert world.mailbus("wait", "echo-x").stdout == "new\n"
    assert world.mailbus("resume", "echo-x", "again", "--wait").stdout == "again\n"

    first, second = (world.delegate("held", "go", "--label=x")["id"] for _ in range(2))
    assert world.status("held-x")["id"] == second
    for command in (["close", "held-x"], ["resume", "held-x", "more"]):
        assert f"{first} or {second}" in world.mailbus(*command, code=1).stderr
    assert [one["state"] for one in world.json("status")][2:] == ["running"] * 2
