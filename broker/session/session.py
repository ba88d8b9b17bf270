"""A host's session, attached to its broker: the host's events in, and the features' effects out."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from broker.background import Signal, Tasks
from broker.caller import Caller
from broker.delegation.parent import ParentSide
from broker.rpc.wire import Handler
from broker.session.assignment import Assignment
from broker.session.connection import HostConnection
from broker.session.host_hooks import HostHooks
from broker.session.setup import Setup
from broker.workspace.fence.session import SessionFence
from mailbus import files, hooks, presence, system
from mailbus.errors import Disconnected, Refused
from mailbus.mailbox import Mailbox
from mailbus.provider import Provider
from mailbus.session.conversation import Conversation, Shown
from mailbus.session.mail import SessionMail
from mailbus.session.operations import MailOperations
from mailbus.session.turns import How, Item
from mailbus.session.wait_tool import wait_tool
from mailbus.text import printable
from mailbus.tools import Command, Tool

# Open to a host's helpers too, such as its MCP server and its hook processes.
CALLS_FOR_ANYONE = (
    *("declarations", "tool", "stored", "offer_again", "admit", "edited"),
    *(hooks.SEND, hooks.REPLY, hooks.SCAN),
)


class Services(NamedTuple):
    """What a broker lends to the session that is attached to it."""

    mailbox: Mailbox
    bus: hooks.Bus
    provider: Provider
    scan: Callable[[], bool]
    keepalive_tasks: Tasks
    parent: ParentSide
    assignment: Assignment | None  # Only a delegate has one.


class Session:
    def __init__(
        self,
        services: Services,
        connection: HostConnection,
        *,
        pid: int,
        caller: dict[str, Any],
        name: str = "",
        file: str | None = None,
        has_runs: bool = True,
    ) -> None:
        self.pid, self.file = pid, file
        self.connection, host = connection, connection.host
        self._services, self._assignment = services, services.assignment
        self._caller = Caller(host=host, **caller)
        self._background_tasks = Tasks(services.mailbox.warn)
        self._changed = Signal()
        self._is_being_replaced = False
        self._view: dict[str, Any] | None = None

        only_to = self._assignment.only_to if self._assignment else ""
        me = presence.Presence(
            services.mailbox.address,
            pid,
            system.start_time(pid),
            name,
            host or "",
            self._caller.cwd,
        )._replace(only_to=only_to)
        self.conversation = Conversation(self)
        self.mail = SessionMail(
            services.provider,
            self.conversation,
            self.connection,
            me,
            services.scan,
            self.refresh,
            has_runs=has_runs,
            parent=self._assignment.parent if self._assignment else "",
        )
        self.conversation.on_change = self.refresh
        self._fence = SessionFence(
            services.mailbox.store,
            cwd=self._caller.cwd,
            env=self._caller.env,
            notify=lambda text: self.connection.notify(text, "warning"),
            on_change=self.refresh,
        )
        self._host_hooks = HostHooks(services.bus, self.mail, services.scan)
        self._setup = Setup(self.conversation, self.connection, self._caller)
        self._tools: dict[str, Tool] = {}
        self._commands: dict[str, Command] = {}

    async def open(self) -> dict[str, Any]:
        """What the host needs to register. Mail waits until it says `ready`."""
        mail = MailOperations(self.mail)
        tools, commands = mail.tools(), mail.commands()
        if self._assignment:
            self._assignment.attach(self)
            commands += self._assignment.commands()
        else:
            delegation = self._services.parent.operations(self.connection, self._caller)
            tools += delegation.tools() + self._setup.tools()
            commands += delegation.commands() + self._setup.commands()
        if not self.mail.has_runs:
            tools.append(wait_tool(self.mail, self.wait_until))
        self._tools = {tool.name: tool for tool in tools}
        self._commands = {command.name: command for command in commands}
        self._fence.start()
        self.refresh()
        return self.declarations() | {
            "env": {
                "MAILBUS_ADDRESS": self._services.mailbox.address,
                "MAILBUS_ROOT": self._services.mailbox.store.root,
            }
        }

    def declarations(self) -> dict[str, Any]:
        hidden = self._setup.visibility()
        return {
            "tools": [t.declaration() | {"hidden": t.name in hidden} for t in self._tools.values()],
            "commands": [
                {"name": command.name, "description": command.description}
                for command in self._commands.values()
            ],
        }

    def close(self) -> None:
        self._background_tasks.cancel()
        self._services.parent.detach(for_another_session=self._is_being_replaced)
        self.mail.close()
        if self._assignment:
            self._assignment.detach(for_another_session=self._is_being_replaced)
        self._services.keepalive_tasks.start(self._fence.close())

    def refresh(self) -> None:
        """Bring the presence file and the host's screen up to date."""
        self.mail.publish()
        running = self._services.parent.footer
        view = {
            "footer": "  ".join(filter(None, (self.mail.footer, running, self._fence.footer))),
            "guarding": self._fence.guarding,
            "tools": self._setup.visibility(),
        }
        if view != self._view:
            self._view = view
            self.connection.update(view)
        self._changed.fire()

    async def wait_until(self, condition: Callable[[], object], seconds: float) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._changed.until(condition), seconds)

    async def show(self, how: How, items: list[Item]) -> Shown:
        try:
            return await self.connection.show(how, items)
        except Disconnected:
            raise
        except Refused as refusal:
            self._services.mailbox.warn(f"Could not start a run: {refusal}")
            self.conversation.stored([item.key for item in items if item.as_prompt])
            self._end_run("failed", f"The run could not be started: {refusal}")
            return Shown.TAKEN

    def calls(self) -> dict[str, Handler]:
        return {
            "ready": self._ready,
            "renamed": self.mail.rename,
            "typed": self._typed,
            "started": self._started,
            "needs_person": self._needs_person,
            "settled": self._settled,
            "owes_answers": lambda: bool(self.mail.ledger.owed.debts),
            "used_tool": self._fence.tool_called,
            "filed": self._filed,
            "linger": self._linger,
            "leaving": self._leaving,
            "command": self._run_command,
            "complete": self._complete,
            "declarations": self.declarations,
            "tool": self._call_tool,
            "stored": self._stored,
            "offer_again": self.mail.offer_again,
            "admit": self._admit,
            "edited": self._fence.tool_edited,
            **self._host_hooks.calls(),
        }

    async def _ready(self, running: bool = False, typed: bool = False) -> None:
        """The host can take mail. After a broker's death, it also says how its run stands."""
        if typed:
            self._typed()
        if running:
            await self._started()
        self.mail.open()
        await self.mail.catch_up()
        await self._services.parent.attach(self.conversation, self.connection)
        if running:
            await self.conversation.hand_over()  # The run may settle the moment we return.
        self._background_tasks.start(self.mail.run())
        if self.mail.has_runs:
            self._background_tasks.start(self.conversation.run())
            await asyncio.sleep(0)  # What is due goes out ahead of our answer.
        if self.mail.ledger.unsent:
            self._services.keepalive_tasks.start(self._answer(self.mail.ledger.unsent[-1].status))

    def _filed(self, file: str | None) -> None:
        """The conversation is kept in this file from now on."""
        self.file = file
        if self._assignment:
            self._assignment.note_file(file)

    def _stored(self, keys: list[str]) -> None:
        if self.file:
            with suppress(OSError):  # Hosts do not sync their files, and we are about to let go.
                files.sync_path(self.file)
        self.conversation.stored(keys)

    def _typed(self) -> None:
        self.conversation.typed()
        if self._assignment:
            self._assignment.take_over()

    async def _started(self) -> None:
        if self.conversation.turns.running:
            return  # A retry or a continuation, within the same run.
        self.conversation.started()
        if self._assignment:
            self._assignment.report("working")
        await self._fence.run_started()

    def _needs_person(self, needed: bool) -> None:
        if self._assignment:
            running = self.conversation.turns.running
            self._assignment.report(
                "waiting-for-person" if needed else "working" if running else "idle"
            )

    async def _settled(self, status: str, text: str, error: str = "") -> None:
        """`text` is the final message, or for a run that is not done, what it had so far."""
        if self._assignment and (overrun := self._assignment.overrun()):
            status, error = "failed", overrun
        if status == "failed":
            text = f"{error}\n\nIts last message:\n{text}" if text else error
        await asyncio.shield(self._end_run(status, text))

    def _end_run(self, status: str, answer: str) -> asyncio.Task[None]:
        """Returns the task that schedules the post-edit command. The answers wait for that."""
        self._setup.end_episode()
        self.mail.settle(status, answer)
        scheduled = self._services.keepalive_tasks.start(self._fence.run_settled())
        self._services.keepalive_tasks.start(self._answer(status, scheduled))
        return scheduled

    async def _answer(self, status: str, scheduled: asyncio.Task[None] | None = None) -> None:
        if scheduled:
            await asyncio.wait([scheduled])
        while self.mail.ledger.unsent:
            try:
                await self._fence.opened()
            except Refused:
                continue  # The session was reset. The fence holds until the command has ended.
            await self.mail.send_answers()
        if self._assignment:
            await self._assignment.run_ended(status)

    async def _admit(self, tool: str | None = None, read_only: bool = False) -> None:
        """Wait at the fence, before a run or a tool call."""
        await self._fence.opened()
        if tool is not None:
            self._fence.tool_called(read_only=read_only)

    async def _linger(self) -> None:
        """For a host that exits when idle: wait for something to show, while any may come."""
        turns, parent = self.conversation.turns, self._services.parent
        await self._changed.until(lambda: turns.handed or not parent.owes_news)

    def _leaving(self, reason: str) -> str:
        """The session is being replaced or closed. Returns what to tell the user after that."""
        self._is_being_replaced = reason not in ("quit", "reload")
        if not self._is_being_replaced:
            return ""
        self._fence.reset()
        return self._services.parent.farewell()

    async def _call_tool(self, name: str, arguments: dict[str, Any]) -> dict[str, Any]:
        if name not in self._tools:
            raise Refused(f"This session has no tool {name!r:.60}.")
        return (await self._tools[name].call(arguments))._asdict()

    async def _run_command(self, name: str, line: str) -> str:
        return printable(await self._commands[name].handler(line))

    def _complete(self, name: str, typed: str) -> list[dict[str, str]]:
        return [
            {"value": value, "label": value.split()[-1], "description": description}
            for value, description in self._commands[name].complete(typed)
        ]
