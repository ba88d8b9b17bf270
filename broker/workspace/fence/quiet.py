"""The fence for a program with no turns: a run ends whenever the workspace falls quiet."""

import asyncio
from collections.abc import Mapping

from broker.workspace.fence.session import SessionFence


async def settle_when_quiet(fence: SessionFence, quiet_seconds: float) -> None:
    """Go on for good, from a run that has started."""
    before: Mapping[str, object] = {}
    while True:
        fence.tool_called(read_only=False)
        await asyncio.sleep(quiet_seconds)
        changes = await fence.changes_so_far()
        if changes and changes == before:
            await fence.run_renewed()
        before = changes
