"""Sessions in a git checkout, for tests written as coroutines."""

import asyncio
import functools
import inspect

import pytest

from broker.workspace.fence.session import SessionFence
from mailbus import settings_file
from mailbus.store import Store
from tests.rig.formatter import Formatter
from tests.rig.world import PATIENCE


class Session(SessionFence):
    def __init__(self, world, cwd):
        self.notices, self.footers = [], []
        super().__init__(
            Store(world.root),
            cwd=str(cwd),
            env=world.env,
            notify=self.notices.append,
            on_change=lambda: self.footers.append(self.footer),
        )

    async def begin(self):
        await self.run_started()
        self.tool_called(read_only=False)

    async def waiting(self):
        """A wait for the fence that is under way."""
        wait = asyncio.create_task(self.opened())
        await asyncio.sleep(0)
        assert not wait.done()
        return wait


class Checkout:
    def __init__(self, world):
        self.world, self.path, self.sessions = world, world.project, []
        world.run("git", "init", "-q", "-b", "main")

    def set(self, **changes):
        named = {key.replace("_", "-"): value for key, value in changes.items()}
        settings_file.update(self.world.env, str(self.path), named, project=False)

    def write(self, *names, text="x\n"):
        for name in names:
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).write_text(text)

    async def session(self, cwd=None, ready=True):
        session = Session(self.world, cwd or self.path)
        self.sessions.append(session)
        session.start()
        if ready:
            await asyncio.gather(*session._background_tasks)
        return session

    async def run(self, session, *names):
        """A whole run, which writes some files by shell."""
        await session.begin()
        self.write(*names)
        await session.run_settled()

    def status(self):
        return self.world.json("fence", "status")[0]

    def is_open(self):
        return self.world.mailbus("fence", "wait", "--timeout", "0", code=None).returncode == 0


@pytest.fixture
def checkout(world):
    return Checkout(world)


@pytest.fixture
def formatter(world):
    return Formatter(world)


def in_loop(test):
    """Run a coroutine test, which takes `checkout`, and close its sessions."""
    assert inspect.iscoroutinefunction(test)

    @functools.wraps(test)
    def run(**fixtures):
        async def main():
            try:
                await asyncio.wait_for(test(**fixtures), PATIENCE)
            finally:
                for session in fixtures["checkout"].sessions:
                    await session.close()

        asyncio.run(main())

    return run
