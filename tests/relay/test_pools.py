"""Delegation to workers on other nodes."""

import json
import signal
import sys
import uuid

import pytest

from mailbus import system
from mailbus.envelope import compose
from mailbus.relay import frames
from tests.rig.model import Call, Gate
from tests.rig.nats import Node, Server
from tests.rig.world import until

# Notes each run in the worker's folder, and for the task "hold" waits for the file `go`.
_JOB = """
import os, sys, time
task = sys.stdin.read()
with open("runs", "a") as runs:
    print(os.getpid(), file=runs)
while task == "hold" and not os.path.exists("go"):
    time.sleep(0.02)
print(len(task), "in", os.path.basename(os.getcwd()))
"""


@pytest.fixture(autouse=True)
def job(world):
    world.agent("job", command=[sys.executable, "-ISc", _JOB])


def runs(node):
    path = node.folder / "runs"
    return list(map(int, path.read_text().split())) if path.exists() else []


def delegate(node, task, agent="job"):
    return node.mailbus("delegate", agent, "--on", "builders", task).stdout.strip()


def state(node, key):
    return node.json("status", key)[0]["state"]


def test_a_pi_parent_gets_each_result_once_from_two_workers(world, server, model, pi):
    address = str(uuid.uuid4())
    Node(server, "desk", world.root).join(address)
    world.agent("scout", "You are the SCOUT.", model="local/m1")
    lab, shed = Node(server, "lab").join(), Node(server, "shed").join()
    for node in (lab, shed):
        node.work("--allow", "scout")
    gates = [model.on(f"look at {what}", Gate(f"found {what}")) for what in ("left", "right")]
    parent = pi.rpc(address=address)
    model.on(
        "begin", Call("delegate", {"agent": "scout", "task": "look at left", "on": "builders"})
    )
    parent.run("begin")
    parent.submit("/delegate scout --on builders look at right")
    for gate in gates:
        gate.reached()
    until(lambda: parent.footer.endswith("⇄ 2 running"), lambda: parent.footer)
    assert {one["node"] for one in world.json("status", "--all")} == {"lab", "shed"}

    model.on("[delegate] Result", "noted")
    for gate in gates:
        gate.open()
    model.wait_for("found left"), model.wait_for("found right")
    parent.run("and now?")
    last = model.wait_for("and now?").text
    assert last.count("[delegate] Result from scout") == 2
    assert (last.count("found left"), last.count("found right")) == (1, 1)
    assert "⇄" not in parent.footer

    model.on("are you there?", "I am.")
    assert lab.mailbus("send", f"{address}@desk", "are you there?", "--wait").stdout == "I am.\n"


def test_the_shipped_configuration_runs_only_allowed_agents(world):
    server = Server(world, secure=True)
    desk, lab = Node(server, "desk").join(wait=False), Node(server, "lab").join()
    world.agent("private", command=["touch", "ran"])
    lab.work("--allow", "job")
    task = "x" * 3_000_000
    [result] = desk.json("delegate", "job", "--on", "builders", "-", "--wait", input=task)
    assert (result["body"], result["pool"], result["node"]) == (
        "3000000 in lab\n",
        "builders",
        "lab",
    )
    assert desk.json("show", result["request_id"])[0]["body"] == task
    with open(result["envelope"]) as envelope:
        assert json.load(envelope)["from"] == f"{result['id']}@lab"

    refused = desk.mailbus("delegate", "private", "--on=builders", "go", "--wait", code=3)
    assert "does not offer the agent 'private'. It allows job." in refused.stdout
    assert not (lab.folder / "ran").exists()
    refused = desk.mailbus("delegate", "job", "--on=builders", "--cwd=/", "go", code=1)
    assert "Leave out cwd" in refused.stderr
    assert "no further task" in desk.mailbus("resume", result["id"], "more", code=1).stderr


def test_close_reaches_a_running_task_and_a_queued_one(server, nodes):
    desk, lab = nodes
    server.store("mailbus.pool.builders.desk", b"no ticket")
    running, queued, last = (delegate(desk, task) for task in ("hold", "never", "last"))
    assert state(desk, running) == "queued"
    worker = lab.work("--allow", "job").wait_for("Moved a bad message")
    [pid] = until(lambda: runs(lab), lambda: worker.said)
    assert (state(desk, running), state(desk, queued)) == ("running", "queued")

    desk.mailbus("close", queued, running)
    assert desk.mailbus("wait", last).stdout == "4 in lab\n"
    assert system.start_time(pid) is None
    assert len(runs(lab)) == 2
    assert [one["state"] for one in desk.json("status")] == ["closed", "closed", "done"]


def test_a_killed_worker_gives_no_result_and_nothing_runs_twice(server, nodes):
    desk, lab = nodes
    worker = lab.work("--allow", "job")
    key = delegate(desk, "hold")
    [pid] = until(lambda: runs(lab), lambda: worker.said)
    worker.kill()
    assert "closed without a result" in desk.mailbus("wait", key, code=3).stderr
    assert state(desk, key) == "closed-without-result"
    until(lambda: system.start_time(pid) is None, "its program to end")

    # As if the server had lost the acknowledgement.
    [sent] = desk.json("status", key)
    ticket = compose("user", f"{key}@pool.builders", "job", id=sent["request_id"])
    server.store("mailbus.pool.builders.desk", frames.line(ticket))
    worker.start()
    assert desk.mailbus("wait", delegate(desk, "next")).stdout == "4 in lab\n"
    assert len(runs(lab)) == 2


def test_an_unreachable_worker_is_unknown_and_its_result_still_comes(server, nodes):
    desk, lab = nodes
    worker = lab.work("--allow", "job")
    key = delegate(desk, "hold")
    until(lambda: runs(lab), lambda: worker.said)
    [sent] = desk.json("status", key)
    forged = compose(
        key, "user@desk", "forged", kind="reply", in_reply_to=(sent["request_id"],), status="done"
    )
    server.store("mailbus.mail.desk.third", frames.line(forged))
    desk.relay.wait_for("Moved a bad message")

    server.kill()
    watch = desk.start("status", key, "--watch", "--json")
    assert any(json.loads(line)["state"] == "unknown" for line in watch.stdout)
    watch.send_signal(signal.SIGKILL)
    (lab.folder / "go").touch()
    until(lambda: lab.own("outbox", "new"), "the result to wait for the network")
    server.start()
    assert desk.mailbus("wait", key).stdout == "4 in lab\n"
    assert len(runs(lab)) == 1


def test_pools_need_a_relay_and_real_agents(world):
    for command in (["worker", "--pool=p", "--allow=job"], ["delegate", "job", "--on=p", "go"]):
        assert "Start `mailbus relay` first" in world.mailbus(*command, code=1).stderr
    refused = world.mailbus("worker", "--pool=p", "--allow", "job", "jbo", code=1)
    assert "Did you mean job?" in refused.stderr
    assert world.json("status") == []


def test_a_parent_sends_a_schema_and_a_lower_budget_and_the_worker_has_the_rest(world, nodes):
    script = 'cat >/dev/null; echo >>tries; test "$(wc -l <tries)" -gt 1 && echo 7'
    world.agent("flaky", command=["sh", "-c", script], retries=1, budget=100, check="touch checked")
    desk, lab = nodes
    lab.work("--allow", "flaky")

    def ask(schema, budget, code):
        flags = ("--on=builders", "--schema", schema, "--budget", budget, "--wait")
        return desk.json("delegate", "flaky", "x", *flags, code=code)[0]

    outcome = ask('{"type": "integer"}', 900, 0)
    assert (outcome["data"], outcome["attempts"]) == (7, 2) and (lab.folder / "checked").exists()
    misfit = ask('{"type": "string"}', 50, 3)
    assert misfit["reason"] == "schema"
    assert [one["budget"] for one in lab.json("status", "--as", "worker-builders")] == [100, 50]
    [again] = desk.json("retry", "--failed", "--wait", code=3)
    assert again["id"] != misfit["id"] and again["reason"] == "schema"
