"""What all the sessions of one Codex screen share."""

from collections.abc import Callable
from typing import NamedTuple

from broker.hosts.codex.app_server import AppServer
from broker.hosts.codex.gate import Gate
from broker.hosts.codex.screen import Screen
from mailbus.store import Store


class Parts(NamedTuple):
    store: Store
    desk: str  # This launch's private folder, with its sockets and its app-server's log.
    server: AppServer
    screen: Screen
    gate: Gate
    quit: Callable[[], None]
    is_headless: bool  # No screen ever connects.
