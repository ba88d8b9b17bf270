"""Becomes an address's broker, unless it has one.

Reads {"address", "root"?, "host_pid"?} from standard input, so that a host can start the process
before it knows its session. Prints the socket's path, or else why there is none.
"""

import asyncio
import json
import logging
import os
import sys
import time
from contextlib import suppress

import filelock

from broker.rpc import client, endpoint
from broker.server.broker import Broker
from mailbus import files, system
from mailbus.errors import MailbusError, Refused, explain
from mailbus.mailbox import Mailbox


def main() -> None:
    if not (line := sys.stdin.readline()):
        return
    try:
        order = json.loads(line)
        mailbox = Mailbox(order["address"], order.get("root"))
        os.chdir("/")  # Many callers share a broker, so it keeps no folder of its own.
        _run(mailbox, order.get("host_pid"))
    except (MailbusError, OSError) as error:
        sys.exit(f"The broker cannot start: {explain(error)}")
    except (ValueError, KeyError, TypeError):
        sys.exit('Hosts start the broker, and send it {"address": ...} as a line of JSON.')


def _run(mailbox: Mailbox, host_pid: int | None) -> None:
    store, address = mailbox.store, mailbox.address
    path = endpoint.socket_path(store, address)
    files.make_folder(store.own("brokers"))
    lock = filelock.FileLock(store.own("brokers", f"{address}.lock"), mode=0o600)
    give_up = time.monotonic() + client.PATIENCE
    while True:
        try:
            lock.acquire(blocking=False)
            break
        except filelock.Timeout:
            if other := client.greeted(path, client.PATIENCE):
                # Tells it that a client is on the way, so that it stays.
                other.sendall(b'{"call": "expect_client"}\n')
                print(path)
                return
            if time.monotonic() > give_up:
                raise Refused(f"another process holds {lock.lock_file}.") from None
            time.sleep(0.005)

    os.close(os.open(store.own("broker.log"), os.O_CREAT | os.O_WRONLY, 0o600))
    logging.basicConfig(
        filename=store.own("broker.log"), format=f"%(asctime)s {address} %(message)s"
    )
    record = store.own("brokers", f"{address}.json")
    me = {"pid": os.getpid(), "started": system.start_time(os.getpid()), "socket": path}
    files.write_record(record, me, durable=False)
    try:
        asyncio.run(_serve(mailbox, path, host_pid))
    finally:
        files.remove(record)
        lock.release()


async def _serve(mailbox: Mailbox, path: str, host_pid: int | None) -> None:
    await Broker(mailbox).serve(path, host_pid, lambda: _announce(path))


def _announce(path: str) -> None:
    """Say where we listen, and let go of whoever started us."""
    with suppress(BrokenPipeError):
        os.write(1, os.fsencode(f"{path}\n"))
    nothing = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1, 2):
        os.dup2(nothing, descriptor)
    os.close(nothing)


if __name__ == "__main__":
    main()
