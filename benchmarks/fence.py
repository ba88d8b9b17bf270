"""The fence's costs."""

import asyncio
import statistics
import sys
import time

from benchmarks.harness import Row
from broker.workspace.fence.changes import Changes
from broker.workspace.fence.session import SessionFence
from broker.workspace.fence.tree import Tree
from mailbus import settings_file
from mailbus.store import Store
from tests.rig.world import World

ROUNDS = 20
# Its last act is to note the time, so the figure includes the command's own exit.
_STAMP = "import os, time; os.write(os.open('../ended', os.O_WRONLY), b'%d' % time.time_ns())"
_COMMAND = f'{sys.executable} -ISc "{_STAMP}; os._exit(0)"'


def rows():
    with World() as world:
        _fill(world)
        ready = statistics.median(_time_watch(world) for _ in range(5))
        settling, ending = asyncio.run(_time_session(world))
    yield Row("Fence watch ready: 50,000 ignored folders, 10,000 files", "ms", ready, at_most=500)
    yield Row("Run settled to post-edit queued", "ms", settling)
    yield Row("Post-edit's exit to the end of a wait", "ms", ending, at_most=20)


def _fill(world):
    world.run("git", "init", "-q")
    (world.project / ".gitignore").write_text("node_modules/\n")
    for number in range(50_000):
        owner = f"packages/p{number % 50}/" if number % 4 else ""
        (world.project / f"{owner}node_modules/m{number // 500}/d{number}").mkdir(parents=True)
    for number in range(10_000):
        path = world.project / f"packages/p{number % 50}/src/d{number % 1000}/f{number}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    world.run("git", "add", ".")


def _time_watch(world):
    changes = Changes(Tree(str(world.project), world.env, str(world.root)), str(world.root))
    began = time.perf_counter()
    changes.prepare()
    elapsed = time.perf_counter() - began
    changes.close()
    return elapsed * 1e3


async def _time_session(world):
    cwd, ended = str(world.project), world.path / "ended"
    ended.touch()
    settings_file.update(world.env, cwd, {"post-edit": _COMMAND}, project=False)
    fence = SessionFence(
        Store(world.root), cwd=cwd, env=world.env, notify=sys.exit, on_change=lambda: None
    )
    fence.start()
    samples = []
    for number in range(ROUNDS):
        await fence.run_started()
        fence.tool_called(read_only=False)
        (world.project / "edited.py").write_text(str(number))
        began = time.time_ns()
        await fence.run_settled()
        queued = time.time_ns()
        await fence.opened()
        opened = time.time_ns()
        samples.append((queued - began, opened - int(ended.read_text())))
    await fence.close()
    return [statistics.median(column) / 1e6 for column in zip(*samples, strict=True)]
