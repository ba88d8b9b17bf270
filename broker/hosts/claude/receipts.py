"""Which items a session's transcript has on disk. Claude Code writes it a little after the fact."""

import asyncio
import json
from contextlib import suppress

_MARK = b'"name":"mailbus.mail"'
_PATIENCE = 2.0
_LOOK_EVERY = 0.01


class Receipts:
    """Follows a transcript for the rows in which the mod names the items that went in."""

    def __init__(self) -> None:
        self._keys: set[str] = set()
        self._offsets: dict[str, int] = {}
        self._reading = asyncio.Lock()

    async def written(self, file: str, keys: list[str]) -> None:
        """Wait until the file has them all, though not for long: a session may be keeping none."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_PATIENCE):
                while True:
                    async with self._reading:
                        await asyncio.to_thread(self._read_on, file)
                    if self._keys.issuperset(keys):
                        return
                    await asyncio.sleep(_LOOK_EVERY)

    def _read_on(self, file: str) -> None:
        with suppress(FileNotFoundError), open(file, "rb") as transcript:
            offset = transcript.seek(self._offsets.get(file, 0))
            for line in transcript:
                if not line.endswith(b"\n"):
                    break
                offset += len(line)
                if _MARK in line:
                    with suppress(ValueError, KeyError):  # Some other row, or a torn one.
                        self._keys.update(json.loads(line)["pluginRow"]["data"]["keys"])
            self._offsets[file] = offset
