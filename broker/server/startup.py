"""Becomes an address's broker, unless it has one. One of an older mailbus is replaced.

Reads {"address", "root"?, "host_pid"?} from standard input, so that a host can start the process
before it knows its session. Prints the socket's path, or else why there is none.
"""

import asyncio
import fcntl
import json
import logging
import os
import sys
import time
from contextlib import suppress

from broker.rpc import client, endpoint
from broker.server.broker import Broker
from mailbus import files, processes, system
from mailbus.errors import MailbusError, Refused, explain
from mailbus.mailbox import Mailbox
from mailbus.store import Store


def main() -> None:
    if not (line := sys.stdin.readline()):
        return
    try:
        order = json.loads(line)
        mailbox = Mailbox(order["address"], order.get("root"))
        os.chdir("/")  # Many callers share a broker, so it keeps no folder of its own.
        _run(mailbox.store, mailbox.address, order.get("host_pid"))
    except (MailbusError, OSError) as error:
        sys.exit(f"The broker cannot start: {explain(error)}")
    except (ValueError, KeyError, TypeError):
        sys.exit('Hosts start the broker, and send it {"address": ...} as a line of JSON.')


def _run(store: Store, address: str, host_pid: int | None) -> None:
    path = endpoint.socket_path(store, address)
    files.make_folder(store.own("brokers"))
    # A plain flock, since importing filelock would add a sixth to every broker's start.
    lock = files.create(store.own("brokers", f"{address}.lock"))
    if not _win(lock, store, address):
        print(path)
        return
    os.close(os.open(store.own("broker.log"), os.O_CREAT | os.O_WRONLY, 0o600))
    logging.raiseExceptions = False  # The disk may be full.
    logging.basicConfig(
        filename=store.own("broker.log"), format=f"%(asctime)s {address} %(message)s"
    )
    record = endpoint.broker_record(store, address)
    with suppress(OSError):  # `close` needs a broker on a full disk too.
        me = {"pid": os.getpid(), "started": system.start_time(os.getpid())}
        endpoint.BROKER.write(record, me, durable=False)
    try:
        asyncio.run(_serve(store, address, path, host_pid))
    finally:
        files.remove(record)
        os.close(lock)


def _win(lock: int, store: Store, address: str) -> bool:
    """Take the address's lock. False if another broker has it, and serves."""
    give_up = time.monotonic() + client.PATIENCE
    while True:
        if files.try_lock(lock, fcntl.LOCK_EX):
            return True
        try:
            if other := client.greeted(endpoint.socket_path(store, address), client.PATIENCE):
                other.sendall(b'{"call": "expect_client"}\n')  # So that it stays for our starter.
                return False
        except client.OlderBroker:
            if older := endpoint.running_broker(store, address):
                asyncio.run(processes.end_group(*older))
        if time.monotonic() > give_up:
            raise Refused(f"another process holds its lock, in {store.own('brokers')}.")
        time.sleep(0.005)


async def _serve(store: Store, address: str, path: str, host_pid: int | None) -> None:
    await Broker(address, store.root, path).serve(host_pid, lambda: _announce(path))


def _announce(path: str) -> None:
    """Say where we listen, and let go of whoever started us."""
    with suppress(BrokenPipeError):
        os.write(1, os.fsencode(f"{path}\n"))
    nothing = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1, 2):
        os.dup2(nothing, descriptor)
    os.close(nothing)
