"""Codex's screen, as the proxy can write to it."""

import time
import uuid
from collections.abc import Callable

from websockets.asyncio.server import ServerConnection, broadcast

from broker.hosts.codex.app_server import Json
from mailbus import files


class Screen:
    def __init__(self) -> None:
        self.connections: set[ServerConnection] = set()

    def send(self, message: Json, to: ServerConnection | None = None) -> None:
        # Unlike a connection's own `send`, this writes at once, and so keeps the order.
        broadcast([to] if to else self.connections, files.to_json(message).decode())

    def pass_turn(self, thread_id: str, answer: Callable[[Json], None]) -> None:
        """Answer a prompt that was for us with an empty turn, of which Codex knows nothing."""
        turn = {"id": str(uuid.uuid4()), "items": [], "itemsView": "full", "status": "inProgress"}
        answer({"result": {"turn": turn}})
        for method, status in (("turn/started", "inProgress"), ("turn/completed", "completed")):
            params = {"threadId": thread_id, "turn": turn | {"status": status}}
            self.send({"method": method, "params": params})

    def notify(self, thread_id: str, text: str) -> None:
        """Tell the user and not the model, in the way that a hook's remark does."""
        run = {
            "id": str(uuid.uuid4()),
            "eventName": "sessionStart",
            "handlerType": "command",
            "executionMode": "sync",
            "scope": "thread",
            "sourcePath": __file__,
            "source": "sessionFlags",
            "displayOrder": 0,
            "status": "completed",
            "startedAt": int(time.time()),
            "entries": [{"kind": "warning", "text": text}],
        }
        self.send({"method": "hook/completed", "params": {"threadId": thread_id, "run": run}})
