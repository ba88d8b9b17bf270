"""The proxy lives as long as both the screen and the app-server, and leaves neither behind."""

import asyncio
import logging
import os
import signal
from contextlib import suppress
from pathlib import Path
from subprocess import Popen

from broker.caller import Caller
from broker.hosts.codex import probe
from broker.hosts.codex.app_server import AppServer
from broker.hosts.codex.arguments import Opening
from broker.hosts.codex.gate import Gate
from broker.hosts.codex.headless import Headless
from broker.hosts.codex.parts import Parts
from broker.hosts.codex.proxy import Proxy
from broker.hosts.codex.screen import Screen
from broker.hosts.codex.sessions import Sessions
from broker.hosts.codex.window import Window
from mailbus import system
from mailbus.errors import Refused
from mailbus.processes import end_group
from mailbus.store import Store
from mailbus.text import printable


async def run(
    store: Store,
    desk: str,
    server_process: Popen[bytes],
    front: Window | Opening,
    delegation_id: str | None,
) -> int:
    """`front` is the screen, or else the thread to open without one. Returns the exit code."""
    # The terminal is the screen's.
    logging.basicConfig(filename=store.own("broker.log"), format="%(asctime)s codex %(message)s")
    loop = asyncio.get_running_loop()
    over = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGHUP):
        loop.add_signal_handler(number, over.set)
    window = front if isinstance(front, Window) else None
    server_died = False
    server = await AppServer.of(server_process)
    try:
        parts = Parts(store, desk, server, Screen(), Gate(desk), over.set, not window)
        sessions = Sessions(parts)
        client = (
            Proxy(parts, sessions, front)
            if isinstance(front, Window)
            else Headless(server, sessions, front)
        )
        async with sessions.serving(delegation_id):
            served = asyncio.create_task(server.serve(client.from_server))
            running = asyncio.create_task(client.run())
            ends = [served, running, asyncio.create_task(over.wait())]
            await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
            server_died = served.done()
            if window:
                window.terminate()
            if not running.cancel():
                running.result()
    finally:
        if window:
            window.terminate()
        server.close()
        await end_group(server_process.pid, system.start_time(server_process.pid))
        code = await asyncio.to_thread(window.wait) if window else 0
    if not client.is_welcome:
        await probe.check_version(Caller(os.getcwd(), dict(os.environ)))
    if (thread_id := sessions.last_thread_id) and not delegation_id:
        with suppress(OSError):  # The screen's own hint names our socket, which goes with us.
            print(f"To resume with mailbus: mailbus run codex resume {thread_id}", flush=True)
    if server_died:
        said = Path(desk, "log").read_text(errors="replace")[-1000:]
        raise Refused(f"Codex's app-server ended.\n{printable(said).strip()}")
    return 0 if over.is_set() else code
