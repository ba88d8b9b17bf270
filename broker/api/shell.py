"""A parent with no session, and its way to the brokers that hold delegations."""

from contextlib import suppress
from typing import Any

from broker.delegation.model import Delegation
from broker.delegation.records import Records
from broker.rpc.client import BrokerGone, Client
from mailbus import files
from mailbus.mailbox import Mailbox


class Shell:
    """A delegation is held by its parent's broker, and any shell may ask that one about it."""

    def __init__(self, mailbox: Mailbox) -> None:
        self.address, self.records = mailbox.address, Records(mailbox.store)
        self._store = mailbox.store
        self._clients: dict[str, Client] = {}

    def find(self, typed: str) -> Delegation:
        return self.records.find(typed, self.address)

    def has_unread(self, address: str) -> bool:
        return bool(files.names_in(f"{self._store.folder(address)}/new"))

    def call(self, parent: str, name: str, /, **args: Any) -> Any:
        if parent not in self._clients:
            self._clients[parent] = Client(self._store, parent)
        try:
            return self._clients[parent].call(name, **args)
        except BrokerGone:
            self._clients.pop(parent).close()
            raise

    def persist(self, parent: str, name: str, /, **args: Any) -> Any:
        """A call that is harmless to repeat, so it follows a killed broker to the next."""
        for _ in range(3):
            with suppress(BrokerGone):
                return self.call(parent, name, **args)
        return self.call(parent, name, **args)
