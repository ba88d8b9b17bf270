"""Claude Code under mailbus, beside the same Claude Code without it."""

import itertools
import os
import statistics
import time
import uuid

from benchmarks.harness import Row, medians
from broker.rpc.client import Client
from mailbus.store import Store
from tests.rig.claude import READY, Claude
from tests.rig.model import Model
from tests.rig.world import World, until

ROUNDS = 9
CALLS = 30
ALONE = "Claude Code alone"


def rows():
    with World() as world:
        model = Model(world)
        claude = Claude(world, model)
        world.agent("scout", "You are a scout.", host="claude")
        world.agent("echo", command=["cat"])
        world.tmux.open("sleep", "3600")  # Keeps the server up between rounds.
        yield _first_request(world, model)
        yield _wake(world, model, claude)
        yield _open_fence(world, model, claude)


def _first_request(world, model):
    broker = Client(Store(world.root), "user")  # As a live parent's, it is running already.
    caller = {"cwd": str(world.project), "env": world.env}

    def delegate(task):
        asked = {"agent": "scout", "task": task}
        broker.call("delegate", asked=asked, caller=caller, attend=False)

    def leftovers():
        return world.brokers(), [*map(world.tmux.screen, world.tmux.windows().values())]

    def timed(start):
        def trial():
            task, began = str(uuid.uuid4()), time.perf_counter()
            pane = start(task)
            took = model.wait_for(task).at - began
            if pane:
                world.tmux("kill-pane", "-t", pane)
            until(lambda: len(world.tmux.windows()) == len(world.brokers()) == 1, leftovers)
            return took * 1000

        return trial

    figures = medians(ROUNDS, timed(delegate), timed(lambda task: world.tmux.open("claude", task)))
    broker.close()
    return Row("Claude Code delegate, to its first request", "ms", *figures, ALONE, at_most=1.25)


def _wake(world, model, claude):
    parent = claude.terminal()

    def trial():
        task = str(uuid.uuid4())
        status = world.delegate("echo", task, "--as", parent.address)
        asked_at = model.wait_for(task).at + time.time() - time.perf_counter()
        parent.wait_until_idle()
        return (asked_at - os.path.getmtime(world.status(status["id"])["envelope"])) * 1000

    [figure] = medians(ROUNDS, trial)
    world.tmux("kill-pane", "-t", parent.pane)
    return Row("Idle Claude Code parent, from a result to its request", "ms", figure, at_most=250)


def _open_fence(world, model, claude):
    world.mailbus("config", "set", "post-edit", "true")
    (file := world.project / "notes.txt").write_text("notes")
    fenced, bare = claude.terminal(), claude.window(None, world.tmux.open("claude"))
    bare.wait_for(READY)

    def timed(window):
        def trial():
            times, prompt = [], str(uuid.uuid4())

            def answer(request):
                times.append(request.at)
                return claude.read_file(file) if len(times) <= CALLS else f"Did {prompt}"

            model.on("", answer)
            window.submit(prompt)
            window.wait_for(f"Did {prompt}")
            return statistics.median(b - a for a, b in itertools.pairwise(times)) * 1000

        return trial

    figures = medians(5, timed(fenced), timed(bare))
    measure = "Claude Code tool call, at an open fence"
    return Row(measure, "ms", *figures, ALONE, at_most=10, by="difference")
