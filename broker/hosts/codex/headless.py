"""Opens a delegate's thread where there is no screen to do it."""

import asyncio
import os

from broker.caller import Caller
from broker.hosts.codex import probe, questions
from broker.hosts.codex.app_server import AppServer, Json
from broker.hosts.codex.arguments import Opening
from broker.hosts.codex.sessions import Sessions

_UNKNOWN_METHOD = -32601


class Headless:
    def __init__(self, server: AppServer, sessions: Sessions, opening: Opening) -> None:
        self._server, self._sessions, self._opening = server, sessions, opening
        self.is_welcome = False

    async def run(self) -> None:
        """Raises Refused if the thread cannot be opened, and otherwise never ends."""
        await probe.greet(self._server, Caller(os.getcwd(), dict(os.environ)))
        self.is_welcome = True
        if question := await questions.on_hooks(self._server, os.getcwd()):
            self._sessions.ask_before_starting(question)
        else:
            method, params = self._opening
            opened = await self._sessions.opening(method, params)
            await self._server.call(method, opened, **params)
        await asyncio.Event().wait()

    def from_server(self, message: Json) -> None:
        """A question gets no answer of any kind. The broker stops the turn that it holds."""
        method, params = message["method"], message.get("params") or {}
        if "id" not in message:
            self._sessions.event(method, params)
        elif method == "item/tool/call" and self._sessions.take_tool_call(message["id"], params):
            return
        elif not self._sessions.note_question(message["id"], method, params):
            error = {"code": _UNKNOWN_METHOD, "message": f"A headless delegate has no {method}."}
            self._server.send({"id": message["id"], "error": error})
