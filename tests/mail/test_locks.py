"""No lock that another process can hold stops an event loop, or another sender."""

import asyncio

from mailbus import files, locks


def test_a_loop_goes_on_while_it_waits_for_a_lock(tmp_path):
    async def take():
        async with locks.held(str(tmp_path)):
            return "taken"

    async def main():
        with files.locked(str(tmp_path)):
            given_up, patient = asyncio.create_task(take()), asyncio.create_task(take())
            await asyncio.sleep(0)
            assert not patient.done()
            given_up.cancel()
        assert await patient == "taken"

    asyncio.run(main())
    with files.locked(str(tmp_path), wait=False):
        pass
