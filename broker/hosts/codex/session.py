"""An address in Codex: its thread, its broker, and the broker's effects on the two."""

import asyncio
import os
import re
from collections.abc import Callable
from typing import TYPE_CHECKING

from broker.background import Signal
from broker.delegation.model import Delegation
from broker.hosts.codex.app_server import Json
from broker.hosts.codex.attachment import Attachment
from broker.hosts.codex.gate import PROMPT, TOOL
from broker.hosts.codex.runs import Runs
from broker.workspace.fence import control
from broker.workspace.fence.schedule_file import ScheduleFile
from mailbus import settings
from mailbus.errors import MailbusError, explain

if TYPE_CHECKING:
    from broker.hosts.codex.proxy import Proxy

_MCP_BEGINS_IN = 2.0


class Session:
    """A delegate's is attached before it has a thread, and /clear gives any a new one."""

    def __init__(self, proxy: "Proxy", address: str, delegation: Delegation | None) -> None:
        self.address, self.delegation = address, delegation
        self.runs: Runs | None = None
        self.broker = Attachment(proxy.store, address, lambda text: self.notify(f"mailbus: {text}"))
        self.name = delegation.name if delegation else ""
        self.file: str | None = None
        self.caller: Json = {"cwd": os.getcwd(), "env": dict(os.environ)}
        self._proxy = proxy
        self._notices: list[str] = []
        self._changed = Signal()
        self._is_open = self._is_ready = False
        self._tools_status = ""  # Of our MCP server.
        self._is_guarding = self._run_is_admitted = False
        self._fence: ScheduleFile | None = None

    @property
    def thread_id(self) -> str | None:
        return self.runs.thread_id if self.runs else None

    def open(self) -> None:
        handlers: dict[str, Callable[..., object]] = {
            "show": self._show,
            "describe": lambda: self.caller,
            "notify": lambda text, level: self.notify(text),
            "update": self._update,
            "abort": lambda: self.runs and self.runs.abort(),
            "quit": self._quit,
        }
        if not self._is_open:
            self._is_open = True
            self.broker.open(self._hello, handlers)

    def take_thread(self, opened: Json, *, trusted: bool, awaits_tools: bool) -> Runs:
        """`opened` is Codex's answer to the start, resumption or fork of a thread."""
        thread = opened["thread"]
        self.name, self.file = thread["name"] or self.name, thread["path"]
        self.caller["trusted"] = trusted
        self._note_settings(
            opened["cwd"], opened["model"], opened["reasoningEffort"], opened["sandbox"]
        )
        self.runs = Runs(thread["id"], self._proxy.server, self.broker, self.notify, self._post)
        self._tools_status = "" if awaits_tools else "absent"
        self._run_is_admitted = False
        self._post()
        self.open()
        self.broker.report("filed", file=self.file)
        while self._notices:
            self.notify(self._notices.pop(0))
        return self.runs

    def drop_thread(self) -> None:
        """Another is taking its place, at the same address."""
        if self.runs and self.runs.running:
            self.broker.report("settled", status="stopped", text="")
        self.broker.report("leaving", reason="clear")

    def _note_settings(self, cwd: str, model: str, effort: str | None, sandbox: Json) -> None:
        is_sandboxed = sandbox["type"] != "dangerFullAccess"
        self.caller |= {"cwd": cwd, "model": model, "thinking": effort}
        self.caller |= {"workspace": cwd if is_sandboxed else None}
        self.caller |= {"facts": {"sandbox": sandbox["type"]}}
        self._fence = self._fence or ScheduleFile.of(self._proxy.store, settings.checkout_of(cwd))

    def begin(self) -> None:
        """Start taking mail."""
        if not self._is_ready:
            self._is_ready = True
            self.broker.report("ready")

    def event(self, method: str, params: Json) -> None:
        """A notification about the thread or one of its subagents."""
        if self.runs:
            self.runs.event(method, params)
        if params["threadId"] != self.thread_id:
            return
        if method == "mcpServer/startupStatus/updated" and params["name"] == "mailbus":
            self._tools_status = params["status"]
            self._changed.fire()
        elif method == "thread/settings/updated":
            now = params["threadSettings"]
            self._note_settings(now["cwd"], now["model"], now["effort"], now["sandboxPolicy"])
        elif method == "thread/name/updated":
            self.name = params.get("threadName") or ""
            self.broker.report("renamed", name=self.name)

    async def with_tools(self) -> None:
        """Codex would start a turn without the tools of an MCP server that is still loading."""
        try:
            await asyncio.wait_for(self._changed.until(lambda: self._tools_status), _MCP_BEGINS_IN)
        except TimeoutError:  # It is turned off, or runs from when the thread was last open.
            self._tools_status = "absent"
        await self._changed.until(lambda: self._tools_status != "starting")

    async def leave(self, reason: str) -> str:
        """Returns what to tell the user in the session that follows."""
        farewell: str | None = await self.broker.report("leaving", reason=reason)
        return farewell or ""

    def close(self) -> None:
        self.broker.close()
        self.runs, self._fence, self._is_guarding = None, None, False
        self._post()

    def notify(self, text: str) -> None:
        if "/auto-exit" in text:
            text += " In Codex, type a space before the slash."
        if self.runs:
            self._proxy.screen.notify(self.runs.thread_id, text)
        else:
            self._notices.append(text)

    async def admit(self, asked: Json, *, is_own: bool) -> None:
        """Hold a prompt or a tool call at the fence. Raises Refused to block it."""
        runs = self.runs if is_own else None
        if runs:
            await runs.seen(asked["turn_id"])
        await self.broker.caught_up()
        await self.broker.persist("admit")
        if self.broker.has_failed and self._fence:
            await control.until_open(self._fence)
        if runs:
            self._run_is_admitted = True
            self._post()
            if "tool_name" in asked:
                await runs.fill_gap()

    async def call_tool(self, name: str, arguments: Json) -> Json:
        """A delegate's call of a mail tool."""
        try:
            output = await self.broker.call("tool", name=name, arguments=arguments)
            if output["keys"]:
                self.broker.report("stored", keys=output["keys"])
            text, success = output["text"], True
        except MailbusError as refusal:
            text, success = explain(refusal), False
        return {"contentItems": [{"type": "inputText", "text": text}], "success": success}

    async def command_in(self, prompt: list[Json]) -> tuple[str, str] | None:
        """The name and line of a command of ours. Codex passes one on if a space comes first."""
        text = "".join(part.get("text", "") for part in prompt)
        if match := re.fullmatch(r"\s*/(delegate|mailbox|auto-exit)(?:\s(.*))?", text, re.DOTALL):
            await self.broker.attached()
            if any(one["name"] == match[1] for one in self.broker.declared["commands"]):
                return match[1], match[2] or ""
        return None

    async def run_command(self, name: str, line: str) -> None:
        try:
            self.notify(await self.broker.call("command", name=name, line=line))
        except MailbusError as refusal:
            self.notify(f"mailbus: {refusal}")

    def _hello(self) -> Json:
        about = {"host": "codex", "pid": os.getpid(), "name": self.name, "file": self.file}
        return about | {"caller": self.caller}

    async def _show(self, how: str, items: list[Json]) -> str:
        if how == "wake":
            await self.with_tools()
        return await self.runs.show(how, items) if self.runs else "not-now"

    def _update(self, guarding: bool, **_view: object) -> None:
        self._is_guarding = guarding
        self._post()

    def _quit(self) -> bool:
        if is_idle := bool(self.runs and self.runs.is_idle):
            self._proxy.quit()
        return is_idle

    def _post(self) -> None:
        """Tell the hooks when they must come to us."""
        gate, runs, name = self._proxy.gate, self.runs, self.address
        self._run_is_admitted &= bool(runs and runs.running)
        for event in (PROMPT, TOOL):
            gate.call_in(event, f"{name}.fence", self._fence.flag if self._fence else False)
        gate.call_in(PROMPT, name, self._is_guarding)
        gate.call_in(
            TOOL,
            name,
            (self._is_guarding and not self._run_is_admitted)  # A goal's turn has no prompt.
            or bool(runs and runs.for_next_gap),
        )
