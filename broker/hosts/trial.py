"""Loads mailbus into a real host for `doctor`, with scratch settings and a scratch root."""

import asyncio
import os
import re
import select
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import NamedTuple

from broker import hosts
from broker.caller import Caller
from broker.hosts.findings import Finding
from broker.rpc import endpoint
from mailbus import files, presence, system
from mailbus.errors import Refused
from mailbus.processes import end_group
from mailbus.store import Store
from mailbus.text import one_line

_PATIENCE = 30
_ESCAPES = re.compile(r"\x1b(\[[^A-Za-z]*[A-Za-z]|\][^\x07\x1b]*\x07?|.)")


class Trial(NamedTuple):
    """A launch that opens a session, and then waits for a prompt that never comes."""

    command: list[str]
    env: dict[str, str]
    needs_terminal: bool = False


def finding(caller: Caller, name: str, arrange: Callable[[Caller, str], Trial]) -> Finding:
    """`arrange` gets a caller in an empty folder, and a model's address at which nothing runs."""
    identity = hosts.identity_variables()
    env = {
        k: v for k, v in caller.env.items() if k not in identity and not k.startswith("MAILBUS_")
    }
    scratch = tempfile.TemporaryDirectory(prefix="mailbus", ignore_cleanup_errors=True)
    with scratch, socket.socket() as no_model:
        no_model.bind(("127.0.0.1", 0))
        folder = os.path.realpath(scratch.name)
        env |= {"MAILBUS_ROOT": f"{folder}/root", "XDG_CACHE_HOME": f"{folder}/cache"}
        try:
            trial = arrange(Caller(folder, env), f"http://127.0.0.1:{no_model.getsockname()[1]}")
            _run(trial, Caller(folder, env | trial.env))
        except Refused as refusal:
            fix = f"Upgrade mailbus, or go back to the last version of {name} that worked."
            return Finding("fault", name, f"did not load mailbus in a trial: {refusal}", fix)
    return Finding("ok", name, "loaded mailbus in a trial, and reached its broker")


def _run(trial: Trial, caller: Caller) -> None:
    store, (screen, terminal) = Store(caller.env["MAILBUS_ROOT"]), os.openpty()
    with ExitStack() as at_end:
        at_end.callback(os.close, screen)
        at_end.callback(os.close, terminal)
        host = subprocess.Popen(
            trial.command,
            cwd=caller.cwd,
            env=caller.env,
            stdin=terminal if trial.needs_terminal else subprocess.PIPE,
            stdout=terminal,
            stderr=terminal,
            start_new_session=True,
        )
        at_end.enter_context(host)
        at_end.callback(lambda: asyncio.run(_end(host.pid, store)))
        said, deadline = b"", time.monotonic() + _PATIENCE
        while not presence.everyone(store):
            if has_spoken := select.select([screen], [], [], 0.05)[0]:
                said = said[-4096:] + os.read(screen, 4096)
            if (not has_spoken and host.poll() is not None) or time.monotonic() > deadline:
                words = _ESCAPES.sub(" ", said.decode(errors="replace")).split()
                raise Refused(one_line(" ".join(words)[-400:], 400) or "it said nothing")


async def _end(pid: int, store: Store) -> None:
    await end_group(pid, system.start_time(pid))
    for name in files.names_in(store.own("brokers")):
        if broker := endpoint.running_broker(store, name.removesuffix(".json")):
            await end_group(*broker)
