"""The proxy lives as long as both the screen and the app-server, and leaves neither behind."""

import asyncio
import logging
import os
import signal
import socket
from contextlib import suppress
from pathlib import Path
from subprocess import Popen

from broker.caller import Caller
from broker.hosts.codex import probe
from broker.hosts.codex.app_server import AppServer
from broker.hosts.codex.gate import Gate
from broker.hosts.codex.parts import Parts
from broker.hosts.codex.proxy import Proxy
from broker.hosts.codex.screen import Screen
from broker.hosts.codex.terminal import Terminal
from mailbus import system
from mailbus.errors import Refused
from mailbus.processes import end_group, process_exit
from mailbus.store import Store
from mailbus.text import printable


async def run(
    store: Store,
    desk: str,
    listener: socket.socket,
    server_process: Popen[bytes],
    screen_process: Popen[bytes],
    terminal: Terminal,
    delegation_id: str | None,
) -> int:
    """Returns the screen's exit code."""
    # The terminal is the screen's.
    logging.basicConfig(filename=store.own("broker.log"), format="%(asctime)s codex %(message)s")
    loop = asyncio.get_running_loop()
    over = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGHUP):
        loop.add_signal_handler(number, over.set)
    server_died = False
    server = await AppServer.of(server_process)
    try:
        proxy = Proxy(Parts(store, desk, server, Screen(), Gate(desk), over.set), delegation_id)
        async with proxy.serving(listener):
            served = asyncio.create_task(server.serve(proxy.from_server))
            ends = [
                served,
                *map(asyncio.create_task, (over.wait(), process_exit(screen_process.pid))),
            ]
            await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
            server_died = served.done()
            screen_process.terminate()
    finally:
        screen_process.terminate()
        server.close()
        await end_group(server_process.pid, system.start_time(server_process.pid))
        code = await asyncio.to_thread(screen_process.wait)
        terminal.restore()
    if not proxy.welcome:
        await probe.check_version(Caller(os.getcwd(), dict(os.environ)))
    if (thread_id := proxy.sessions.last_thread_id) and not delegation_id:
        with suppress(OSError):  # The screen's own hint names our socket, which goes with us.
            print(f"To resume with mailbus: mailbus run codex resume {thread_id}", flush=True)
    if server_died:
        said = Path(desk, "log").read_text(errors="replace")[-1000:]
        raise Refused(f"Codex's app-server ended.\n{printable(said).strip()}")
    return 0 if over.is_set() else abs(code)
