"""In an agent's sandboxed shell, each command works or says to use the tools."""

import json

import pytest

from mailbus import Mailbox
from tests.rig.codex import Codex

WAY_OUT = "Use mailbus's tools"


@pytest.mark.parametrize("network", [False, True])
def test_in_codexs_sandbox(world, model, network):
    codex = Codex(world, model)
    limits = {"exclude_slash_tmp": True, "network_access": network}
    codex.configure(sandbox_mode="workspace-write", sandbox_workspace_write=limits)
    Mailbox("bob").create()
    world.mailbus("send", "bob", "for bob")
    working = ["list --json", "log", "scan --as bob --peek", "doctor --help"]
    refused = ["send bob hi", "scan --as bob", "doctor", "status", "delegate scout go", "wait a"]
    script = "".join(
        f"mailbus {command} >{number} 2>&1; echo $? >>codes; "
        for number, command in enumerate([*working, *refused])
    )
    model.on("try them", codex.shell(f"{script} echo all tried", yield_time_ms=30000))
    session = codex.terminal("try them")
    model.wait_for("all tried")

    codes = (world.project / "codes").read_text().split()
    said = [(world.project / str(number)).read_text() for number in range(len(codes))]
    assert codes == ["0"] * len(working) + ["1"] * len(refused), said
    running = {one["address"]: one["running"] for one in map(json.loads, said[0].splitlines())}
    assert running == {session.address: True, "bob": False, "user": False}
    assert all(WAY_OUT in text for text in said[len(working) :]), said
    assert "for bob" in world.mailbus("scan", "--as", "bob").stdout


def test_claude_codes_sandbox_is_known_by_its_variables(world):
    sandboxed = {"CLAUDECODE": "1", "SANDBOX_RUNTIME": "1"}
    for command in ("prune", "status", "fence", "run pi"):
        assert WAY_OUT in world.mailbus(*command.split(), env=sandboxed, code=1).stderr
    Mailbox("bob").create()
    world.mailbus("send", "bob", "the root can be written", env=sandboxed)
    for outside in ({"CLAUDECODE": "1"}, {"SANDBOX_RUNTIME": "1"}, {"CODEX_THREAD_ID": "a"}):
        world.mailbus("status", env=outside)
