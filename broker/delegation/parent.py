"""What a session has of delegation, as a parent."""

from broker.caller import Caller
from broker.delegation.operations import DelegationOperations
from broker.delegation.supervisor import Supervisor
from broker.session.connection import HostConnection
from mailbus.session.conversation import Conversation


class ParentSide:
    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor

    def operations(self, host: HostConnection, caller_at_start: Caller) -> DelegationOperations:
        return DelegationOperations(self._supervisor, host, caller_at_start)

    async def attach(self, conversation: Conversation, host: HostConnection) -> None:
        await self._supervisor.attach(conversation, host)

    def detach(self, *, for_another_session: bool) -> None:
        self._supervisor.detach()

    @property
    def footer(self) -> str:
        return self._supervisor.footer

    @property
    def owes_news(self) -> bool:
        return self._supervisor.owes_news

    def farewell(self) -> str:
        return self._supervisor.farewell()
