"""The mod's way to its broker. A mod has no sockets, but it can hold a child's pipes open.

The first line out has what a mod cannot find out for itself. From then on this copies bytes both
ways, and ends when either side does.
"""

import os
import socket
import sys
from _thread import start_new_thread
from contextlib import suppress

from broker.rpc import client, endpoint
from mailbus import files, presence
from mailbus.errors import MailbusError, explain
from mailbus.store import Store

_PIECE = 1 << 16


def main(address: str, mode: str) -> None:
    # An interactive session loads mods only in a trusted folder. Print mode does not ask.
    trusted = mode == "interactive" or _is_trusted()
    hello = {"pid": os.getppid(), "env": dict(os.environ), "trusted": trusted}
    try:
        around = presence.around(store := Store())
        hello["nested"] = around is not None and around.pid != os.getppid()
        connection = _connect(store, address)
    except (MailbusError, OSError) as error:
        sys.exit(explain(error))
    connection.settimeout(None)
    start_new_thread(_to_broker, (connection,))
    with suppress(ConnectionError):
        files.write_all(1, files.to_json({"id": 0, "result": hello}) + b"\n")
        while piece := connection.recv(_PIECE):
            files.write_all(1, piece)


def _is_trusted() -> bool:
    from broker.caller import Caller
    from broker.hosts.claude import configuration

    return configuration.trusts(Caller(os.getcwd(), dict(os.environ)))


def _connect(store: Store, address: str) -> socket.socket:
    path = endpoint.socket_path(store, address)
    while not (connection := _greeted(path)):
        # Through a child that exits: Claude Code ends our whole tree, and a broker outlives it.
        if not (child := os.fork()):
            client.start_broker(store, address)
            sys.exit()
        if os.waitpid(child, 0)[1]:
            sys.exit(1)  # The child has said why.
    return connection


def _greeted(path: str) -> socket.socket | None:
    with suppress(client.OlderBroker):
        return client.greeted(path, client.PATIENCE)
    return None


def _to_broker(connection: socket.socket) -> None:
    with suppress(OSError):
        while piece := os.read(0, _PIECE):
            connection.sendall(piece)
        connection.shutdown(socket.SHUT_WR)


if __name__ == "__main__":
    main(*sys.argv[1:])
