"""Codex under mailbus, beside the same Codex without it."""

import itertools
import os
import statistics
import time
import uuid

from benchmarks.harness import Row, medians
from broker.rpc.client import Client
from mailbus.store import Store
from tests.rig.codex import Codex, Window
from tests.rig.model import Call, Model
from tests.rig.world import World, until

ROUNDS = 7
CALLS = 30
BARE = ("codex", "--no-daemon")


def rows():
    with World() as world:
        model = Model(world)
        codex = Codex(world, model)
        world.agent("scout", "You are a scout.", host="codex")
        world.agent("echo", command=["cat"])
        yield _start(world, model)
        yield _wake(world, model, codex)
        yield _fence(world, model, codex)


def _start(world, model):
    parent = Client(Store(world.root), "user")  # A live parent's broker is running already.
    caller = {"cwd": str(world.project), "env": world.env}
    world.tmux.open("sleep", "3600")

    def ours():
        task, began = str(uuid.uuid4()), time.perf_counter()
        asked = {"agent": "scout", "task": task}
        status = parent.call("delegate", asked=asked, caller=caller, attend=False)
        at = model.wait_for(task).at
        until(lambda: status["name"] not in world.tmux.windows(), "auto-exit")
        return (at - began) * 1000

    def bare():
        task, began = str(uuid.uuid4()), time.perf_counter()
        pane = world.tmux.open(*BARE, task)
        at = model.wait_for(task).at
        world.tmux("kill-pane", "-t", pane)
        return (at - began) * 1000

    figures = medians(ROUNDS, ours, bare)
    parent.close()
    return Row("Codex delegate, to its first request", "ms", *figures, "Codex alone", at_most=1.25)


def _wake(world, model, codex):
    parent = codex.terminal()

    def wake():
        task = str(uuid.uuid4())
        status = world.delegate("echo", task, "--as", parent.address)
        at = model.wait_for(task).at - time.perf_counter() + time.time()
        parent.wait_until_idle()
        return (at - os.stat(world.status(status["id"])["envelope"]).st_mtime) * 1000

    [figure] = medians(ROUNDS, wake)
    world.tmux("kill-pane", "-t", parent.pane)
    return Row("Idle Codex parent, from a result to its request", "ms", figure, at_most=250)


def _fence(world, model, codex):
    world.mailbus("config", "set", "post-edit", "true")
    fenced, bare = codex.terminal(), Window(world, None, world.tmux.open(*BARE))
    bare.wait_for("m1")

    def calls_in(window):
        def trial():
            times, prompt = [], str(uuid.uuid4())

            def call(request):
                times.append(request.at)
                return Call("goals::get_goal") if len(times) <= CALLS else f"end of {prompt}"

            model.on("", call)
            window.submit(prompt)
            window.wait_for(f"end of {prompt}")
            return statistics.median(b - a for a, b in itertools.pairwise(times)) * 1000

        return trial

    figures = medians(3, calls_in(fenced), calls_in(bare))
    measure = "Codex tool call, at an open fence"
    return Row(measure, "ms", *figures, "Codex alone", at_most=10, by="difference")
