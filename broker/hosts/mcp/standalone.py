"""An MCP client that is no host of ours gets a session here, for as long as it stays."""

from broker.caller import Caller
from broker.hosts.adapter import Adapter
from broker.hosts.mcp.server import serve_async
from broker.session.protocol import Level
from mailbus.errors import Refused
from mailbus.mailbox import Mailbox


class _Session(Adapter):
    has_runs = False

    def __init__(self, mailbox: Mailbox, caller: Caller) -> None:
        super().__init__(mailbox.store, mailbox.address, caller)
        self._mailbox = mailbox

    def notify(self, text: str, level: Level = "info") -> None:
        self._mailbox.warn(text.removeprefix("mailbus: "))


async def serve(mailbox: Mailbox, caller: Caller) -> None:
    session = _Session(mailbox, caller)
    session.broker.open()
    session.reports.ready()
    if not await session.broker.attached():
        raise Refused(session.broker.failure)
    await session.broker.caught_up()
    await serve_async(mailbox.store, lambda _meta: mailbox.address)
