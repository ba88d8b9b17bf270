"""The delegation tools and `/delegate`, for a parent's session."""

from typing import Annotated, Any

from msgspec import Struct

from broker.agents import roster
from broker.agents.agent import Agent
from broker.caller import Caller
from broker.delegation import naming, protocol, slash, texts, views
from broker.delegation.attached import ParentHost
from broker.delegation.calls import DelegationCalls
from broker.delegation.model import Delegation
from broker.delegation.supervisor import Supervisor
from mailbus.errors import MailbusError, Refused, explain
from mailbus.text import one_line
from mailbus.tools import About, Command, Tool, parameters_of, read_arguments


class _ShowStatus(Struct):
    id: str | None = None
    page: Annotated[float | None, About("Of a long answer")] = None


class DelegationOperations:
    def __init__(
        self, calls: DelegationCalls, supervisor: Supervisor, host: ParentHost, caller: Caller
    ) -> None:
        self._calls, self._host, self._caller_at_start = calls, host, caller
        self._mailbox, self._records = supervisor.mailbox, supervisor.records
        self._book, self._hosts = supervisor.book, supervisor.hosts

    def tools(self) -> list[Tool]:
        how_to_add = roster.how_to_add(self._caller_at_start)
        return [
            Tool(
                "delegate",
                texts.tool_description(self._agents(), how_to_add),
                parameters_of(protocol.Delegate),
                self._delegate,
            ),
            Tool(
                "delegation_status",
                "Show how all current delegations stand, or one with its answer.",
                parameters_of(_ShowStatus),
                self._status,
            ),
            Tool("delegation_close", "End a delegate.", parameters_of(protocol.Close), self._close),
            Tool(
                "delegation_resume",
                "Give a delegate a further task in the same conversation, even if it has quit.",
                parameters_of(protocol.Resume),
                self._resume,
            ),
        ]

    def commands(self) -> list[Command]:
        description = "Have an agent do a task in its own window: /delegate AGENT TASK"
        return [Command("delegate", description, self._delegate_command, self._complete)]

    def _agents(self) -> list[Agent]:
        try:
            agents, warnings = roster.load(self._hosts, self._caller_at_start)
        except (MailbusError, OSError) as error:
            agents, warnings = [], [explain(error)]
        for warning in warnings:
            self._mailbox.warn(warning)
        return agents

    def _find(self, typed: str, *, to_change: bool) -> Delegation:
        found = naming.find(self._records, typed, self._mailbox.address, None, to_change=to_change)
        if found.parent != self._mailbox.address:
            raise Refused(f"Delegation {found.id} belongs to {found.parent}.")
        return found

    async def _delegate(self, **asked: Any) -> str:
        caller = await self._host.caller()
        return texts.started(await self._calls.delegate(protocol.Delegate(**asked), caller))

    async def _resume(self, id: str, task: str) -> str:
        asked = protocol.Resume(self._find(id, to_change=True).id, task)
        return texts.started(await self._calls.resume(asked, await self._host.caller()))

    async def _close(self, id: str) -> str:
        try:
            return await self._calls.close(protocol.Close(self._find(id, to_change=True).id))
        except naming.UnknownDelegation as unknown:
            return str(unknown)

    async def _status(self, id: str | None, page: float | None) -> str:
        address = self._mailbox.address
        found = [self._find(id, to_change=False)] if id else self._records.current(address)
        statuses = await self._calls.status(protocol.Look([one.id for one in found]))
        lines = [texts.status_line(status) for status in statuses]
        if id and (delegation := self._book.require(found[0].id)).task.status:
            outcome = await views.outcome(self._records, delegation, delegation.task)
            lines.append(texts.answer_page(outcome.body or "", int(page or 1)))
        return "\n".join(lines) or "This session has no delegations."

    async def _delegate_command(self, line: str) -> str:
        if not line.strip():
            names = ", ".join(agent.name for agent in self._agents())
            known = f"Agents: {names}" if names else roster.how_to_add(self._caller_at_start)
            raise Refused(f"{slash.USAGE}\n{known}")
        parameters = parameters_of(protocol.Delegate)
        return await self._delegate(**read_arguments(parameters, slash.parse(line)))

    def _complete(self, typed: str) -> list[tuple[str, str]]:
        agents = {one_line(one.name): one_line(one.description or "") for one in self._agents()}
        return slash.complete(typed, agents)
