"""A broker's socket. It takes only as many clients as there are descriptors for; the rest wait."""

import asyncio
import os
import socket
from collections.abc import Awaitable, Callable

from broker.background import Tasks
from broker.rpc import endpoint, wire
from mailbus import files, processes

_BACKLOG = 4096


class Listener:
    def __init__(self, path: str, talk: Callable[[wire.Peer], Awaitable[None]], tasks: Tasks):
        self.client_count = 0
        self._path, self._talk, self._tasks = path, talk, tasks
        self._capacity = processes.descriptor_share()
        self._room = asyncio.Semaphore(self._capacity)
        self._socket = socket.socket(socket.AF_UNIX)

    def is_crowded(self) -> bool:
        """Whether clients that only wait should make way for those with work."""
        return self.client_count > self._capacity // 2

    def open(self) -> None:
        files.remove(self._path)
        self._socket.bind(self._path)
        os.chmod(self._path, 0o600)
        self._socket.listen(_BACKLOG)
        self._socket.setblocking(False)
        self._accepting = self._tasks.start(self._accept())

    def close(self) -> None:
        """A client that has not been greeted finds the connection closed, and starts a broker."""
        files.remove(self._path)
        self._accepting.cancel()

    async def _accept(self) -> None:
        with self._socket:
            while True:
                await self._room.acquire()
                try:
                    connection, _ = await asyncio.get_running_loop().sock_accept(self._socket)
                except OSError:  # Out of descriptors for the moment.
                    self._room.release()
                    await asyncio.sleep(0.1)
                else:
                    self.client_count += 1
                    self._tasks.start(self._serve(connection))

    async def _serve(self, connection: socket.socket) -> None:
        try:
            reader, writer = await asyncio.open_unix_connection(
                sock=connection, limit=wire.MAX_LINE
            )
            writer.write(b"%d\n" % endpoint.PROTOCOL)  # From here on we stay for this client.
            await self._talk(wire.Peer(reader, writer))
        finally:
            self.client_count -= 1
            self._room.release()
