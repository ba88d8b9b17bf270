"""Passes messages between Codex's screen and its app-server, and acts on some."""

import json
from collections.abc import Callable
from contextlib import suppress

from websockets.asyncio.server import ServerConnection, unix_serve
from websockets.exceptions import ConnectionClosed

from broker.hosts.codex import hook_settings, program
from broker.hosts.codex.app_server import Json
from broker.hosts.codex.parts import Parts
from broker.hosts.codex.sessions import Sessions
from broker.hosts.codex.window import Window
from broker.hosts.findings import version_in
from mailbus.errors import MailbusError, Refused, explain
from mailbus.processes import process_exit

_OPENING = ("thread/start", "thread/resume", "thread/fork")
_PROMPTS = ("turn/start", "turn/steer", "review/start")
_ASIDES = ("thread/compact/start", "thread/shellCommand")
_REFUSED = -32600

OnReply = Callable[[Json], None]


class Proxy:
    def __init__(self, parts: Parts, sessions: Sessions, window: Window) -> None:
        self._server, self._screen, self._quit = parts.server, parts.screen, parts.quit
        self._sessions, self._window = sessions, window
        self._welcome: Json | None = None

    @property
    def is_welcome(self) -> bool:
        return self._welcome is not None

    async def run(self) -> None:
        """Serve the screen until it has ended."""
        options: Json = {"max_size": None, "compression": None, "ping_interval": None}
        screens = await unix_serve(
            self._talk, sock=self._window.listener, close_timeout=0, **options
        )
        try:
            await process_exit(self._window.pid)
        finally:
            screens.close()

    def from_server(self, message: Json) -> None:
        method, params = message["method"], message.get("params") or {}
        if method == "item/tool/call" and self._sessions.take_tool_call(message["id"], params):
            return
        self._screen.send(message)
        if "id" in message:
            self._sessions.note_question(message["id"], method, params)
        else:
            self._sessions.event(method, params)

    async def _talk(self, connection: ServerConnection) -> None:
        """The screen may connect more than once, and the app-server sees a single client."""
        self._screen.connections.add(connection)
        is_first = self._welcome is None
        try:
            with suppress(ConnectionClosed):
                async for text in connection:
                    message = json.loads(text)
                    if "method" in message and "id" in message:
                        await self._request(message, connection)
                    elif is_first or message.get("method") != "initialized":
                        self._server.send(message)
        finally:
            self._screen.connections.discard(connection)

    async def _request(self, message: Json, connection: ServerConnection) -> None:
        def answer(reply: Json) -> None:
            self._sessions.screen_is_answered()
            self._screen.send(reply | {"id": message["id"]}, connection)

        self._sessions.screen_asks()
        try:
            on_reply = await self._prepare(message["method"], message.get("params") or {}, answer)
        except (MailbusError, OSError) as error:
            answer({"error": {"code": _REFUSED, "message": f"mailbus: {explain(error)}"}})
        else:
            if on_reply:
                self._server.request(message, on_reply)

    async def _prepare(self, method: str, params: Json, answer: OnReply) -> OnReply | None:
        """Act on a request, and perhaps add to it. Returns None if it is answered already."""
        if method == "initialize":
            if self._welcome:
                answer(self._welcome)
                return None
            return lambda reply: answer(self._welcomed(reply))
        if method == "hooks/list":
            return _both(_hide_our_hooks, answer)
        if method in _OPENING and not params.get("ephemeral"):
            return _both(answer, await self._sessions.opening(method, params))
        if method == "thread/unsubscribe":
            self._sessions.leaving(params["threadId"])
        elif method in (*_PROMPTS, *_ASIDES) and (one := self._sessions.in_use(params["threadId"])):
            if command := await one.command_in(params.get("input") or []):
                if method != "turn/start":
                    raise Refused(f"/{command[0]} must wait until this turn has ended.")
                self._screen.pass_turn(params["threadId"], answer)
                await one.run_command(*command)
                return None
            await one.with_tools()
            if turns := one.turns:
                turns.person_asked(aside=method in _ASIDES)
                return _both(answer, turns.person_was_answered)
        return answer

    def _welcomed(self, reply: Json) -> Json:
        if "result" in reply and version_in(reply["result"]["userAgent"]) >= program.OLDEST:
            self._welcome = reply
        else:
            self._quit()
        return reply


def _both(first: OnReply, second: OnReply) -> OnReply:
    def on_reply(reply: Json) -> None:
        first(reply)
        second(reply)

    return on_reply


def _hide_our_hooks(reply: Json) -> None:
    """They are not the user's to review or to switch off."""
    for entry in reply.get("result", {}).get("data", []):
        entry["hooks"] = [hook for hook in entry["hooks"] if not hook_settings.is_ours(hook)]
