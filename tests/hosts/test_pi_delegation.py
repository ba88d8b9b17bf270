"""Delegation from and to real Pi, in real tmux."""

import pytest

from tests.rig.model import Gate
from tests.rig.pi import Pi
from tests.rig.world import until

RESULT = "[delegate] Result from"


@pytest.mark.parametrize("build", ["pi", "pi-oldest"])
def test_the_main_job(world, model, build):
    pi = Pi(world, model, build)
    world.agent("scout", "You are the SCOUT.", pi.folder / "agents", description="Finds things")
    gate = model.on("[delegate] Task", Gate("It is in config.py."))
    parent = pi.terminal()
    parent.submit("/delegate scout --label first Where is the config?")

    gate.reached()
    assert "scout-first" in world.tmux.windows()
    [first] = model.requests
    assert "You are the SCOUT." in first.system
    assert parent.address in first.system
    [(role, task)] = first.messages
    assert role == "user"
    assert task.startswith("[delegate]") and task.endswith("\n\nWhere is the config?")
    assert "session_mail_send" in first.tools and "delegate" not in first.tools
    parent.wait_for("⇄ 1 running")

    gate.open()
    woken = model.wait_for(RESULT)
    assert woken.system
    assert woken.text.count("It is in config.py.") == 1
    assert "/delegate" not in woken.text
    until(lambda: "scout-first" not in world.tmux.windows(), "the window to close")
    parent.wait_for("✓ scout-first done")
    assert "⇄" not in parent.screen

    parent.wait_until_idle()
    parent.submit("and now?")
    assert model.wait_for("and now?").text.count("It is in config.py.") == 1
