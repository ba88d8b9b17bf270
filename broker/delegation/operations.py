"""The delegation tools and `/delegate`, for a parent's session."""

from typing import Any

from broker.agents import roster
from broker.agents.agent import Agent
from broker.caller import Caller
from broker.delegation import parameters, slash, texts
from broker.delegation.model import Delegation
from broker.delegation.records import UnknownDelegation
from broker.delegation.supervisor import Supervisor
from broker.session.connection import HostConnection
from mailbus.errors import MailbusError, Refused, explain
from mailbus.text import one_line
from mailbus.tools import Command, Parameter, Tool, read_arguments


class DelegationOperations:
    def __init__(
        self, supervisor: Supervisor, connection: HostConnection, caller_at_start: Caller
    ) -> None:
        self._supervisor, self._connection, self._caller_at_start = (
            supervisor,
            connection,
            caller_at_start,
        )
        self._finish = supervisor.keepalive_tasks.finish

    def tools(self) -> list[Tool]:
        how_to_add = roster.how_to_add(self._caller_at_start)
        return [
            Tool(
                "delegate",
                texts.tool_description(self._agents(), how_to_add),
                parameters.LAUNCH,
                self._delegate,
            ),
            Tool(
                "delegation_status",
                "Show how one delegation stands, or all current ones.",
                [Parameter("id")],
                self._status,
            ),
            Tool("delegation_close", "End a delegate.", [parameters.ID], self._close),
            Tool(
                "delegation_resume",
                "Give a delegate a further task in the same conversation, even if it has quit.",
                [parameters.ID, Parameter("task", required=True)],
                self._resume,
            ),
        ]

    def commands(self) -> list[Command]:
        description = "Have an agent do a task in its own window: /delegate AGENT TASK"
        return [Command("delegate", description, self._delegate_command, self._complete)]

    def _agents(self) -> list[Agent]:
        try:
            agents, warnings = roster.load(self._caller_at_start)
        except (MailbusError, OSError) as error:
            agents, warnings = [], [explain(error)]
        for warning in warnings:
            self._supervisor.mailbox.warn(warning)
        return agents

    async def _delegate(self, **asked: Any) -> str:
        caller = await self._connection.caller()
        return self._receipt(await self._finish(self._supervisor.starter.start(asked, caller)))

    async def _resume(self, id: str, task: str) -> str:
        caller = await self._connection.caller()
        return self._receipt(await self._finish(self._supervisor.starter.resume(id, task, caller)))

    def _receipt(self, delegation: Delegation) -> str:
        return texts.started(self._supervisor.receipt(delegation))

    async def _status(self, id: str | None) -> str:
        supervisor = self._supervisor
        address = supervisor.mailbox.address
        ids = [supervisor.find(id).id] if id else supervisor.records.current_ids(address)
        lines = map(texts.status_lines, await supervisor.statuses(ids))
        return "\n".join(lines) or "This session has no delegations."

    async def _close(self, id: str) -> str:
        try:
            delegation = self._supervisor.find(id)
        except UnknownDelegation as unknown:
            return str(unknown)
        return await self._finish(self._supervisor.close(delegation))

    async def _delegate_command(self, line: str) -> str:
        if not line.strip():
            names = ", ".join(agent.name for agent in self._agents())
            known = f"Agents: {names}" if names else roster.how_to_add(self._caller_at_start)
            raise Refused(f"{slash.USAGE}\n{known}")
        return await self._delegate(**read_arguments(parameters.LAUNCH, slash.parse(line)))

    def _complete(self, typed: str) -> list[tuple[str, str]]:
        agents = {one_line(one.name): one_line(one.description or "") for one in self._agents()}
        return slash.complete(typed, agents)
