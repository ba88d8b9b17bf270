"""A session's mail in the test's own event loop, with the test in the place of the host."""

import asyncio
import os

from broker.session.waking import WakeRules
from mailbus import Mailbox, hooks, presence, system
from mailbus.provider import Provider
from mailbus.session.conversation import Conversation, Shown
from mailbus.session.gate import Gate
from mailbus.session.mail import SessionMail
from mailbus.session.operations import MailOperations


class Session:
    def __init__(self, address="me", **options):
        self.warnings, self.shown = [], []
        self.mailbox = Mailbox(address, warn=self.warnings.append, is_broker=True)
        self.mailbox.create()
        self.bus = hooks.Bus(self.warnings.append)
        self.conversation = Conversation(self)
        me = presence.Presence(address, os.getpid(), system.start_time(os.getpid()))
        provider = Provider(self.mailbox, self.bus)
        self.notices = []
        options["gate"] = Gate(
            self.mailbox, WakeRules(self.mailbox, os.environ, self.notices.append)
        )
        self.mail = SessionMail(
            provider, self.conversation, self, me, self.bus.scan, lambda: None, **options
        )
        self.mail.open()
        self._tools = {tool.name: tool for tool in MailOperations(self.mail).tools()}

    async def emit_inbound(self, mail):
        pass

    async def show(self, how, items):
        self.shown += items
        self.conversation.stored([item.key for item in items])
        return Shown.TAKEN

    async def call(self, tool, **arguments):
        return await self._tools[tool].call(arguments)

    async def ask(self, to):
        """The task of an ask that has been sent or refused."""
        asking = asyncio.create_task(self.call("session_mail_ask", to=to, message="well?"))
        while not asking.done() and not self.mail.ledger.awaiting:
            await asyncio.sleep(0.001)
        return asking

    async def read_all(self):
        """The bodies of all the mail that the conversation will take now."""
        start = len(self.shown)
        while True:
            count = len(self.shown)
            await self.mail.catch_up()
            await self.conversation.hand_over()
            if len(self.shown) == count:
                return [item.preview for item in self.shown[start:]]
