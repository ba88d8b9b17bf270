"""Every test runs in a world of its own: a scratch home, root and tmux, and no inherited state."""

import os

import pytest
from hypothesis import settings

from tests.rig.held import HeldAgent
from tests.rig.model import Model
from tests.rig.pi import Pi
from tests.rig.world import World

pytest_plugins = ["mailbus.testing"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def world(monkeypatch):
    """The world, also made this process's environment and working folder."""
    with World() as world:
        for name in set(os.environ) - set(world.env) - {"PYTEST_CURRENT_TEST"}:
            monkeypatch.delenv(name)
        for name, value in world.env.items():
            monkeypatch.setenv(name, value)
        monkeypatch.chdir(world.project)
        yield world


@pytest.fixture
def model(world):
    return Model(world)


@pytest.fixture
def pi(world, model):
    return Pi(world, model)


@pytest.fixture
def held(world):
    return HeldAgent(world)
