"""Work that is left alone: headless delegates, checks, schemas and retries."""

import itertools
import json

from benchmarks.delegation import set_up, settle_down
from benchmarks.harness import Row, medians
from benchmarks.mail import timed
from tests.rig.world import World

ROUNDS = 7
SCHEMA = '{"type": "array", "items": {"type": "object", "required": ["file"]}}'
_numbers = itertools.count()


def headless():
    with World() as world:
        set_up(world)

        def trial(*command):
            settle_down()
            return timed(world, *command, f"job-{next(_numbers)}")

        delegate = ("mailbus", "delegate", "mini", "--wait", "--model", "inherit")
        ours, in_a_window, bare = medians(
            ROUNDS,
            lambda: trial(*delegate, "--headless"),
            lambda: trial(*delegate),
            lambda: trial("pi", "-p"),
        )
    yield Row("One headless Pi task from a shell", "ms", ours, in_a_window, "in a window")
    yield Row("One headless Pi task from a shell", "ms", ours, bare, "`pi -p`")


def conditions():
    with World() as world:
        world.agent("echo", command="cat", headless=True)

        def delegate(items, *flags):
            (answer := world.path / "answer").write_text(json.dumps([{"file": "a.py"}] * items))
            with open(answer) as task:
                return timed(world, "mailbus", "delegate", "echo", "--wait", *flags, stdin=task)

        for name, items, flags in (
            ("`--check true`", 1, ("--check", "true")),
            ("`--schema`, one item", 1, ("--schema", SCHEMA)),
            ("`--schema`, 50,000 items", 50_000, ("--schema", SCHEMA)),
        ):
            trials = (lambda n=items, its=one: delegate(n, *its) for one in (flags, ()))
            yield Row(f"A command task with {name}", "ms", *medians(ROUNDS, *trials), "without")


def retrying(count=40):
    with World() as world:
        world.agent("flaky", command=["ls", "go"], headless=True)
        world.mailbus("config", "set", "max-delegates", "4")
        keys = [world.delegate("flaky", "x")["id"] for _ in range(count)]
        world.mailbus("wait", *keys, code=3)
        (world.project / "go").touch()
        took = timed(world, "mailbus", "retry", "--failed", "--wait")
    yield Row(f"`retry --failed --wait` of {count} command tasks", "ms", took)


def rows():
    for part in (headless, conditions, retrying):
        yield from part()
