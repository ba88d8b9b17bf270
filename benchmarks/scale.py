"""Everything else, at ten times the usual size."""

import time
import uuid

from benchmarks.delegation import add_old_delegations
from benchmarks.harness import Row, medians
from benchmarks.mail import fill, timed
from mailbus import Mailbox
from mailbus.envelope import MAX_BODY
from tests.rig.model import Model
from tests.rig.pi import Pi
from tests.rig.world import World

ROUNDS = 5
LARGE = "a line of an ordinary log, é\n" * (MAX_BODY // 30)


def commands(world, size, *lines):
    for line in lines:
        [took] = medians(ROUNDS, lambda words=line: timed(world, "mailbus", *words.split()))
        yield Row(f"{size}: `{line}`", "ms", took)


def call(action):
    def trial():
        began = time.perf_counter()
        action()
        return (time.perf_counter() - began) * 1000

    return medians(ROUNDS, trial)[0]


def addresses():
    with World() as world:
        Mailbox("alice", world.root).create()
        for number in range(1000):
            fill(world.root, "cur", str(uuid.UUID(int=number << 96)), 10)
        lines = ("list", "log", "send 000003e7 hi --kind message", "prune --dry-run")
        yield from commands(world, "1,000 addresses", *lines)


def delegations():
    with World() as world:
        add_old_delegations(world, 1000)
        yield from commands(world, "1,000 old delegations", "status --all", "close --all")


def agents():
    with World() as world:
        for number in range(200):
            world.agent(f"agent{number}", "A role.\n" * 200, description="Does a job", tools="read")
        world.agent("echo", command="cat")
        yield from commands(world, "200 agents", "agents", "delegate echo hi --wait")


def bodies():
    with World() as world:
        me = Mailbox("user", world.root)
        me.create()
        (path := world.path / "body").write_text(LARGE)
        world.agent("echo", command="cat")

        def piped(*args):
            with open(path) as body:
                return timed(world, "mailbus", *args, stdin=body)

        scan = lambda *args: timed(world, "mailbus", "scan", *args)  # noqa: E731
        send = lambda: piped("send", "user", "-")  # noqa: E731
        sent, as_json, _, as_text = medians(ROUNDS, send, lambda: scan("--json"), send, scan)
        yield Row("16 MiB: `send`", "ms", sent)
        yield Row("16 MiB: `scan --json`", "ms", as_json)
        yield Row("16 MiB: `scan`", "ms", as_text)
        yield Row(
            "16 MiB: Python's `send` and `receive`",
            "ms",
            call(lambda: (me.send("user", LARGE), list(me.receive()))),
        )
        [took] = medians(ROUNDS, lambda: piped("delegate", "echo", "-", "--wait"))
        yield Row("16 MiB: `delegate echo - --wait`", "ms", took)
        session = Pi(world, Model(world)).rpc()
        yield Row(
            "16 MiB: a request to Pi, and its answer",
            "ms",
            call(lambda: me.request(session.address, LARGE)),
        )


def rows():
    for part in (addresses, delegations, agents, bodies):
        yield from part()
