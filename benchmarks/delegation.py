"""Delegation in real Pi beside pi-subagents and beside a bare Pi. The model answers at once."""

import itertools
import json
import os
import signal
import statistics
import time
import uuid
from pathlib import Path

from benchmarks.harness import Row, medians
from benchmarks.mail import timed
from broker.delegation.model import Delegation, Ending, Task
from broker.delegation.records import Records
from mailbus import ids
from mailbus.store import Store
from tests.rig.held import HeldAgent
from tests.rig.model import Call, Model
from tests.rig.pi import Pi, Window
from tests.rig.world import TOOLS, World, until

ROUNDS = 11
SUBAGENTS = TOOLS / "pi-subagents/node_modules/pi-subagents"
_numbers = itertools.count()


def set_up(world):
    model = Model(world)
    pi = Pi(world, model)
    (pi.folder / "agents").mkdir()
    agent = "---\nname: mini\ndescription: Does small jobs\nmodel: local/m1\n---\nDo the job.\n"
    (pi.folder / "agents/mini.md").write_text(agent)
    return model


def on_screen(world, *command):
    window = Window(world, None, world.tmux.open(*command))
    window.wait_for("m1")
    return window


def settle_down():
    time.sleep(1.5)  # For the last round's processes to have gone.


def round_trip(model, window, call):
    """Milliseconds to the delegate's first request, and on to the parent's with the result."""
    number = next(_numbers)
    prompt, task, answer = (f"{word}-{number}-end" for word in ("prompt", "task", "answer"))
    model.on(prompt, call(task))
    is_delegate = lambda request: "Do the job." in request.system  # noqa: E731
    model.on(task, lambda request: answer if is_delegate(request) else "ok")
    settle_down()
    window.submit(prompt)
    returned = model.wait_for(answer)
    first = next(filter(is_delegate, model.seen(task)))
    return (first.at - model.seen(prompt)[0].at) * 1000, (returned.at - first.at) * 1000


def bare_start(world, model):
    prompt = f"bare-{next(_numbers)}-end"
    settle_down()
    began = time.perf_counter()
    pane = world.tmux("new-window", "-dPF#D", "pi", "--model", "local/m1", prompt)
    took = model.wait_for(prompt).at - began
    world.tmux("kill-pane", "-t", pane)
    return took * 1000


def characters(request):
    return len(request.system) + len(json.dumps(request.raw["tools"], separators=(",", ":")))


def launch_and_return():
    with World() as world:
        model = set_up(world)
        ours = on_screen(world, "mailbus", "run", "pi")
        theirs = on_screen(world, "pi", "-e", str(SUBAGENTS))
        delegate = lambda task: Call("delegate", {"agent": "mini", "task": task})  # noqa: E731
        subagent = lambda task: Call("subagent", {"agent": "mini", "task": task, "async": True})  # noqa: E731
        samples = [
            (
                *round_trip(model, ours, delegate),
                *round_trip(model, theirs, subagent),
                bare_start(world, model),
            )
            for _ in range(ROUNDS + 1)
        ]
        columns = zip(*samples[1:], strict=True)
        launch, back, their_launch, their_back, bare = map(statistics.median, columns)
        with_tool = lambda name: next(r for r in model.requests if name in r.tools)  # noqa: E731
        plain = characters(model.seen("bare-")[0])
        added = [characters(with_tool(name)) - plain for name in ("delegate", "subagent")]
    name = "Parent's model request to its delegate's first"
    yield Row(name, "ms", launch, their_launch, "pi-subagents", at_most=0.5)
    yield Row(name, "ms", launch, bare, "a bare Pi's start", at_most=1.1)
    name = "Delegate's last request to the parent's with the result"
    yield Row(name, "ms", back, their_back, "pi-subagents", at_most=0.25)
    yield Row("Added to every model request", "characters", *added, "pi-subagents", at_most=0.5)


def killed():
    with World() as world:
        model, held = set_up(world), HeldAgent(world)
        parent = on_screen(world, "mailbus", "run", "pi")

        def trial():
            parent.submit(f"/delegate held job {next(_numbers)}")
            run = held.started()
            time.sleep(0.3)
            began = time.perf_counter()
            os.killpg(os.getpgid(run.pid), signal.SIGKILL)
            return (model.wait_for(run.env["MAILBUS_ADDRESS"]).at - began) * 1000

        yield Row(
            "Delegate killed to the parent's model told", "ms", *medians(ROUNDS, trial), at_most=175
        )


def pi_start():
    with World() as world:
        set_up(world)
        world.tmux.open("cat")

        def start(*command):
            settle_down()
            began = time.perf_counter()
            # Read straight from the pane, since polling tmux would slow what it times.
            os.mkfifo(pipe := world.path / f"screen-{next(_numbers)}")
            pane = world.tmux("new-window", "-PF#D", *command, ";", "pipe-pane", f"cat > {pipe}")
            with open(pipe, "rb", buffering=0) as screen:
                seen = b""
                while b"128k" not in seen:  # The footer, under the editor.
                    seen += screen.read(65536)
            took = time.perf_counter() - began
            world.tmux("kill-pane", "-t", pane)
            return took * 1000

        bare = lambda: start("pi", "--model", "local/m1")  # noqa: E731
        run = medians(ROUNDS, lambda: start("mailbus", "run", "pi", "--model", "local/m1"), bare)
        yield Row("Pi's start to its editor, under `mailbus run`", "ms", *run, "bare Pi", 1.15)


def idle_broker(seconds=60):
    """Linux only: it reads /proc."""
    with World() as world:
        set_up(world)
        on_screen(world, "mailbus", "run", "pi")
        [pid] = until(world.brokers).values()
        time.sleep(2)
        threads = Path(f"/proc/{pid}/task")
        busy = lambda: sum(int(p.read_text().split()[0]) for p in threads.glob("*/schedstat"))  # noqa: E731
        before = busy()
        time.sleep(seconds)
        share = (busy() - before) / 1e9 / seconds * 100
        resident = int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf(
            "SC_PAGESIZE"
        )
    yield Row("An idle broker's memory", "MiB", resident / 2**20, at_most=30)
    yield Row("An idle broker's CPU", "%", share, at_most=0.05)


def fence_per_call(calls=40):
    with World() as fenced, World() as unfenced, World() as bare:
        fenced.mailbus("config", "set", "post-edit", "true")
        trials = []
        for world in (fenced, unfenced, bare):
            model = set_up(world)
            (world.project / "a").write_text("content")
            window = on_screen(world, *(["pi"] if world is bare else ["mailbus", "run", "pi"]))

            def trial(model=model, window=window):
                prompt = f"read-{next(_numbers)}-end"
                model.on(prompt, [Call("read", {"path": "a"})] * calls)
                window.submit(prompt)
                first = model.wait_for(prompt)
                until(lambda: model.requests[-1] is not first)
                time.sleep(0.3)
                return (model.requests[-1].at - first.at) * 1000 / calls

            trials.append(trial)
        on, off, none = medians(ROUNDS, *trials)
    yield Row("A tool call in Pi, fence open", "ms", on, none, "no mailbus", 1, by="difference")
    yield Row("A tool call in Pi, fence off", "ms", off, none, "no mailbus", by="difference")


def add_old_delegations(world, count):
    records, here = Records(Store(world.root), print), str(world.project)
    for number in range(count):
        task = Task(
            request := ids.new_id(),
            number,
            False,
            ending=Ending(number, "done"),
            seen=f"result/{request}",
        )
        names = str(uuid.uuid4()), "user", "echo", "echo-old", "command"
        records.save(Delegation(*names, here, number, here, here, tasks=(task,)))


def from_a_shell():
    with World() as old, World() as new:
        add_old_delegations(old, 1000)
        for world in (old, new):
            world.agent("echo", command="cat")
        for words in ("delegate echo hi --wait", "status --json"):
            trials = [lambda w=w, a=words: timed(w, "mailbus", *a.split()) for w in (old, new)]
            name = f"With 1,000 old delegations: `{words}`"
            yield Row(name, "ms", *medians(21, *trials), "none", at_most=1.2)


def rows():
    for part in (launch_and_return, killed, pi_start, idle_broker, fence_per_call, from_a_shell):
        yield from part()
