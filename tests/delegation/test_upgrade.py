"""What the first release stored opens whole, and what it is running still delivers."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from mailbus import system
from tests.rig.formatter import Formatter
from tests.rig.model import Gate
from tests.rig.world import REPOSITORY, until

RELEASE = "c50132c"
SESSION = "11111111-2222-4333-8444-555555555555"


@pytest.fixture
def stored(world):
    """A root that the release wrote, as a map from each path to its text, link or empty folder."""
    sample = Path(__file__).with_name("root_of_version_1.json").read_text()
    for name, entry in json.loads(sample.replace("<world>", str(world.path))).items():
        (path := world.root / name).parent.mkdir(parents=True, exist_ok=True)
        if entry is None:
            path.mkdir()
        elif isinstance(entry, dict):
            path.symlink_to(entry["link"])
        else:
            path.write_text(entry)
    world.run("git", "init", "-q")


def test_a_stored_root_opens_whole(world, stored, model, pi):
    listed = world.mailbus("status", "--all", "--json")
    statuses = {one["name"]: one for one in map(json.loads, listed.stdout.splitlines())}
    assert listed.stderr == ""
    assert {name: (one["state"], one["status"]) for name, one in statuses.items()} == {
        "echo-done": ("done", "done"),
        "bad-failed": ("done", "failed"),
        "held-closed": ("closed", None),
        "held-vanished": ("closed-without-result", None),
        "held-untold": ("done", "done"),
        "tester-pool": ("queued", None),
        "held-answered": ("done", "done"),
        "scout-queued": ("queued", None),
    }
    assert len(world.json("status")) == 7 and len(world.json("status", cwd=world.home)) == 1
    assert world.outcome("echo-done")["body"] == "second answer"
    assert "oops" in world.outcome("bad-failed")["body"]
    assert world.outcome("held-vanished")["screen"] == "working on it"
    assert world.outcome("held-answered")["body"] == "unrecorded answer"
    assert world.mailbus("resume", "echo-done", "third answer", "--wait").stdout == "third answer\n"

    assert world.outcome("scout-queued")["status"] == "done"
    request = model.wait_for("the queued job")
    assert request.tools == ["read"] and "You are the SCOUT." in request.system

    pi.rpc(address=SESSION)
    assert model.wait_for("for the session").new.count("[delegate] Result from") == 1
    world.mailbus("send", "builder", "unread mail", "--id", "job-1")
    assert [mail["body"] for mail in world.json("scan", "--as", "builder")] == ["unread mail"]
    assert not (world.root / ".mailbus/damaged").exists()


@pytest.fixture
def upgrade(world):
    """Installs the release, and gives the function that replaces it in place with this code."""
    packages = world.install_plugin("def register(bus): pass")
    archive = world.path / "release.tar"
    command = ["git", "archive", f"--output={archive}", RELEASE, "broker", "mailbus"]
    subprocess.run(command, cwd=REPOSITORY, check=True)
    shutil.unpack_archive(archive, packages)

    def upgrade():
        for package in ("broker", "mailbus"):
            shutil.rmtree(packages / package)
            shutil.copytree(REPOSITORY / package, packages / package)

    return upgrade


def test_a_shells_delegates_and_queue_go_on_through_an_upgrade(world, held, upgrade):
    world.mailbus("config", "set", "max-delegates", "1")
    running, queued = world.delegate("held", "runs"), world.delegate("held", "waits")
    run, older = held.started(), world.brokers()["user"]
    assert "checkout" not in running
    upgrade()
    assert world.status(running["id"])["state"] == "running"
    assert system.start_time(older) is None
    run.finish("from the release")
    assert world.outcome(running["id"])["body"] == "from the release"
    waiter = world.start("mailbus", "wait", queued["id"])
    held.started().finish("from this code")
    assert waiter.communicate(timeout=60)[0] == "from this code\n"


def test_a_pi_delegates_result_reaches_its_pi_parent_through_an_upgrade(world, model, pi, upgrade):
    Formatter(world)
    world.agent("scout", "Look.")
    gate = model.on("[delegate] Task", Gate("Found it."))
    parent = pi.rpc()
    parent.submit("/delegate scout the job")
    gate.reached()
    older = world.brokers()[parent.address]
    upgrade()
    assert [one["state"] for one in world.json("status", "--all")] == ["running"]
    until(lambda: parent.presence and world.brokers().get(parent.address) not in (None, older))
    gate.open()
    assert model.wait_for("Found it.").new.count("[delegate] Result from") == 1
