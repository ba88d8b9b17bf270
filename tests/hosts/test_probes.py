"""When launches share what a probe found."""

import asyncio
import itertools

import pytest

from broker.caller import Caller
from broker.hosts.probes import Probes
from mailbus.errors import Refused


def test_an_answer_is_shared_until_something_changes_and_few_are_kept(tmp_path):
    probes, numbers, settings = Probes(3600), itertools.count(), tmp_path / "settings"

    async def count():
        return next(numbers)

    async def refuse():
        raise Refused("no")

    def ask(probe=count, **env):
        return probes.ask(Caller("/", env), ["program"], [str(settings)], probe)

    async def story():
        with pytest.raises(Refused):
            await ask(refuse)
        assert await asyncio.gather(ask(), ask(), ask(KEY="other")) == [0, 0, 1]
        assert await ask() == 0
        settings.touch()
        assert await ask() == 2
        for number in range(20):
            await ask(KEY=str(number))
        assert await ask() == 23

    asyncio.run(story())
