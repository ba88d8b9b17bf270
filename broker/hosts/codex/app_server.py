"""JSON-RPC with a Codex app-server over its standard input and output."""

import asyncio
import itertools
import json
import logging
from collections.abc import Callable
from subprocess import Popen
from typing import Any, Self

from mailbus import files
from mailbus.errors import Refused

Json = dict[str, Any]

_MAX_LINE = 2**30  # A whole conversation can come in one.


class AppServer:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.WriteTransport) -> None:
        self._reader, self._writer = reader, writer
        self._numbers = itertools.count(1)
        self._on_reply: dict[int, Callable[[Json], None]] = {}

    @classmethod
    async def of(cls, process: Popen[bytes]) -> Self:
        loop, reader = asyncio.get_running_loop(), asyncio.StreamReader(_MAX_LINE)
        await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), process.stdout)
        writer, _ = await loop.connect_write_pipe(asyncio.Protocol, process.stdin)
        return cls(reader, writer)

    def send(self, message: Json) -> None:
        if not self._writer.is_closing():
            self._writer.write(files.to_json(message) + b"\n")

    def request(self, message: Json, on_reply: Callable[[Json], None]) -> None:
        """`on_reply` runs before any later message is read, which a future would not."""
        self._on_reply[number := next(self._numbers)] = on_reply
        self.send(message | {"id": number})

    async def call(
        self, method: str, at_once: Callable[[Json], None] = lambda _reply: None, /, **params: Any
    ) -> Json:
        """`at_once` gets the reply before any later message is read."""
        replies: asyncio.Queue[Json] = asyncio.Queue()

        def on_reply(reply: Json) -> None:
            replies.put_nowait(reply)
            at_once(reply)

        self.request({"method": method, "params": params}, on_reply)
        if "error" in (reply := await replies.get()):
            raise Refused(f"Codex says: {reply['error']['message']}")
        result: Json = reply["result"]
        return result

    async def serve(self, on_message: Callable[[Json], None]) -> None:
        """Read until the server ends. `on_message` gets its notifications and requests."""
        while line := await self._reader.readline():
            try:
                message = json.loads(line)
                (on_message if "method" in message else self._on_reply.pop(message["id"]))(message)
            except Exception:  # One message that we misread must not end the user's session.
                logging.exception("Could not handle %.300r", line)
        self.close()

    def close(self) -> None:
        self._writer.close()
