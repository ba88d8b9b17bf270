"""A night's queue on real Pi: a usage limit, a crash, and the windows that failures leave."""

import re
import uuid
from contextlib import suppress

import psutil
import pytest

from tests.hosts.test_every_headless import open_window
from tests.rig.model import Call, Failure, Gate
from tests.rig.world import until

LIMIT = Failure("Slow down.", 429, {"type": "rate_limit_error"}, {"retry-after": "1"})


def number_of(request):
    return int(re.search(r"Chore (\d+)", request.text)[1])


def work(request):
    """A model that does a chore unless its conversation shows that it has."""
    if any(role == "tool" for role, _ in request.messages):
        return f"Did {number_of(request)}."
    return Call("bash", {"command": f"echo {number_of(request)} >>done"})


def kill_everything(world):
    """All are stopped first, so that none sees another die, as in a power cut."""
    processes = {*map(psutil.Process, world.brokers().values()), *world.delegates()}
    for act in (psutil.Process.suspend, psutil.Process.kill):
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                act(process)
    until(lambda: not world.brokers() and not world.delegates(), "their end")


@pytest.mark.timeout(600)
def test_twenty_tasks_get_through_a_usage_limit_and_a_crash(world, model, pi):
    (world.bin / "tmux").unlink()
    world.mailbus("config", "set", "max-delegates", 2)
    world.agent("worker", "You work.")
    to_m1 = lambda: [request for request in model.requests if request.model == "m1"]  # noqa: E731
    model.on("", work)

    def queue(number, name):
        return world.delegate("worker", f"Chore {number}", "--model", name)["id"]

    def hold(answer):
        return model.on("", Gate(answer), model="m1")

    # The two that meet the limit fail, and the others wait.
    limit = hold(LIMIT)
    keys = [queue(number, "local/m1") for number in range(18)]
    until(lambda: len(to_m1()) == 2, "two requests")
    first_try = hold(LIMIT)
    limit.open()
    assert [world.outcome(key)["reason"] for key in keys[:2]] == ["usage-limit"] * 2

    # One tries first, and another model goes on meanwhile.
    first_try.reached()
    keys += [queue(number, "local/m2") for number in (18, 19)]
    assert [world.outcome(key)["body"] for key in keys[18:]] == ["Did 18.", "Did 19."]
    assert sum(bool(status["paused_until"]) for status in world.json("status")) == 15
    assert "local/m1 has met a usage limit" in world.mailbus("status").stdout
    assert len(to_m1()) == 3

    # It is refused, and goes back to the queue.
    refused, second_try = keys[number_of(to_m1()[-1])], hold(work)
    first_try.open()
    second_try.reached()
    assert world.status(refused)["state"] in ("queued", "running") and len(to_m1()) == 4

    # The limit has lifted. The crash finds one chore done but not answered, and one not done.
    before, after = Gate(), Gate()
    model.on("", lambda r: after if number_of(r) == 4 and "Chore" not in r.new else work, "m1")
    model.on("Chore 5", before)
    second_try.open()
    before.reached()
    after.reached()
    kill_everything(world)

    model.on("", work)
    world.mailbus("retry", "--failed")
    for number in (*range(6, 20), *range(6)):  # Roughly the order in which they end.
        assert world.outcome(keys[number])["body"] == f"Did {number}."
    assert sorted(map(int, (world.project / "done").read_text().split())) == list(range(20))
    until(lambda: not world.delegates(), "the last delegate's end")


def test_four_failed_windows_stay_and_open_brings_back_a_fifth(world, model, pi):
    world.agent("worker", "You work.")
    model.on("Chore", Failure("It BROKE."))
    oldest, *rest = [world.delegate("worker", f"Chore {n}", "--wait", code=3) for n in range(5)]
    names = {outcome["name"] for outcome in rest}
    until(lambda: {*world.tmux.windows()} == names, world.tmux.windows)
    open_window(world, oldest["id"])
    pane = until(lambda: world.tmux.windows().get(oldest["name"]), "its window")
    pi.window(oldest["id"], pane).wait_for("Chore 0")
    assert names < {*world.tmux.windows()}


def test_a_print_mode_parent_leaves_no_failed_window(world, model, pi):
    world.agent("worker", "You work.")
    model.on("hand it over", Call("delegate", {"agent": "worker", "task": "the chore"}))
    model.on("[delegate] Task", Failure("It BROKE."))
    for prompt in ("hand it over", "/delegate worker the chore"):
        model.on("[delegate] Result", "It failed.")
        assert pi.print(prompt).stdout == "It failed.\n"
        until(lambda: not world.tmux.windows() and not world.delegates(), world.tmux.windows)

    parent = str(uuid.uuid4())

    # An outage fails the parent too, before it has come to wait for anything.
    def once_it_has_failed(_request):
        until(lambda: len(list(world.root.glob(f"{parent}/cur/*"))), "the result")
        return Failure("It BROKE.")

    model.on("", lambda r: once_it_has_failed if "hand it over" in r.text else Failure("It BROKE."))
    model.on("hand it over", Call("delegate", {"agent": "worker", "task": "the chore"}))
    pi.print("--session-id", parent, "hand it over", code=1)
    until(lambda: not world.tmux.windows() and not world.delegates(), world.tmux.windows)
