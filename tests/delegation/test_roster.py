"""The folders that agent files are found in."""

from dataclasses import replace

import pytest

from broker import hosts
from broker.agents import roster
from broker.caller import Caller
from mailbus.errors import Refused


@pytest.fixture
def caller(world):
    return Caller(str(world.project), world.env)


def test_the_first_folder_wins_and_a_project_needs_trust(world, caller):
    folders = [
        world.path / "flag",
        world.project / ".pi/agents",
        world.config / "agents",
        world.home / "extra",
        world.home / ".pi/agent/agents",
    ]
    paths = [world.agent("scout", "Look.", folder) for folder in folders]
    world.mailbus("config", "set", "agent-dirs", "~/extra")
    assert roster.find(hosts, "scout", caller).path == str(paths[2])
    caller = replace(caller, trusted=True, agent_dirs=[str(folders[0])])
    for path in paths:
        assert roster.find(hosts, "scout", caller).path == str(path)
        path.unlink()
    with pytest.raises(Refused, match="To add an agent"):
        roster.find(hosts, "scout", caller)


def test_a_broken_file_never_gives_way_to_a_later_one(world, caller):
    world.agent("scout", "Careful.", auto_exit="perhaps", tools="read")
    world.agent("scout", "Unrestricted.", world.home / ".pi/agent/agents")
    with pytest.raises(Refused, match="auto-exit"):
        roster.find(hosts, "scout", caller)
