"""Runs Codex's screen and a private app-server, with the proxy between them.

A headless delegate has no screen, and the proxy opens its thread.

Both are started before the proxy is imported, so that all three load side by side. The app-server
is on our pipes, so it ends when we do, however that happens.
"""

import json
import os
import signal
import subprocess
import sys

from broker.hosts.codex import arguments, program
from broker.hosts.codex.window import Window
from broker.rpc import endpoint
from mailbus import files
from mailbus.errors import MailbusError, Refused, explain
from mailbus.store import Store


def main(codex: str, *args: str) -> int:
    store, shares = Store(), arguments.share(list(args))
    address = os.environ.pop("MAILBUS_ADDRESS", None)
    # Only a launcher sets this. An inherited address makes no program a delegate.
    delegation_id = address if os.environ.pop("MAILBUS_SOCKET", None) else None
    # Shortened by the length of a socket's name in it, so that those paths fit too.
    socket_name = f"/{program.SCREEN_SOCKET}"
    desk = endpoint.socket_path(store, f"codex/{os.urandom(8).hex()}")[: -len(socket_name)]
    files.make_folder(desk)
    is_headless = os.environ.pop(program.HEADLESS, None) and delegation_id
    ours = {program.DESK: desk, "MAILBUS_PYTHON": sys.executable, "MAILBUS_ROOT": store.root}
    try:
        with open(f"{desk}/log", "wb") as log:
            server = subprocess.Popen(
                [codex, "app-server", "--stdio", *shares.server],
                env=os.environ | ours,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                start_new_session=True,
            )
        front = (
            arguments.opening(shares.screen)
            if is_headless
            else Window(codex, desk + socket_name, shares.screen)
        )
        os.environ[program.THREAD_OPTIONS] = json.dumps(shares.thread)
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the screen.

        import asyncio

        from broker.hosts.codex.lifetime import run

        return asyncio.run(run(store, desk, server, front, delegation_id))
    except FileNotFoundError as error:
        if error.filename == codex:
            raise Refused(program.MISSING) from None
        raise
    finally:
        import shutil

        shutil.rmtree(desk, ignore_errors=True)


if __name__ == "__main__":
    try:
        sys.exit(main(*sys.argv[1:]))
    except (MailbusError, OSError) as error:
        sys.exit(f"mailbus: {explain(error)}")
