"""What is particular to a Codex with no screen. test_every_headless.py has the rest."""

import pytest

from tests.rig.codex import Codex
from tests.rig.model import Tokens


@pytest.fixture
def codex(world, model):
    world.agent("scout", "You are the SCOUT.", host="codex")
    return Codex(world, model)


def finish(world, task, *flags):
    return world.outcome(world.delegate("scout", task, "--headless", *flags)["id"])


def test_no_request_follows_the_one_that_reaches_the_budget(world, model, codex):
    model.on("", [codex.shell("true"), Tokens(30, 10, 3000, 400)])
    outcome = finish(world, "the job", "--budget", 50)
    assert (outcome["reason"], len(model.requests)) == ("budget", 2)
    assert [*outcome["usage"].values()][:5] == [60, 20, 6000, 800, None]
