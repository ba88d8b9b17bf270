"""One address's broker: its socket, its inbox, and how long it lives."""

import asyncio
import inspect
import logging
import os
import signal
import time
from collections import deque
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from typing import Any

from broker import hosts
from broker.background import Signal, Tasks
from broker.delegation.calls import DelegationCalls
from broker.delegation.parent import ParentSide
from broker.delegation.supervisor import Supervisor
from broker.rpc import wire
from broker.session.assignment import Assignment
from broker.session.connection import HostConnection
from broker.session.session import CALLS_FOR_ANYONE, Services, Session
from mailbus import files, hooks, prune, watch
from mailbus.errors import Refused
from mailbus.mailbox import Mailbox
from mailbus.processes import process_exit
from mailbus.provider import Provider, results_only
from mailbus.text import printable

_CLIENT_EXPECTED_SECONDS = 10
_SESSION_EXPECTED = 20
_REPEAT_WARNING_AFTER = 300


class Broker:
    def __init__(self, mailbox: Mailbox) -> None:
        mailbox.warn = self.warn
        self.mailbox = mailbox
        self.session: Session | None = None
        self._warned: dict[str, float] = {}
        self._unheard: deque[str] = deque(maxlen=20)
        self._hearers: set[wire.Peer] = set()
        self._peers: set[wire.Peer] = set()
        self._client_expected: asyncio.Task[None] | None = None
        self._host_expected = self._closing = False
        self._changed = Signal()
        self._worth_a_scan = asyncio.Event()
        self._background_tasks = Tasks(self.warn)
        self.keepalive_tasks = Tasks(self.warn, self._changed.fire)  # These keep the broker alive.
        self.bus = hooks.Bus(self.warn)
        self.provider = Provider(mailbox, self.bus, results_only)
        self.bus.load_plugins()
        self.supervisor = Supervisor(
            mailbox, self.bus, self.keepalive_tasks, self._delegations_changed
        )
        self.assignment = Assignment.of(mailbox, self.bus, self.keepalive_tasks)
        self._services = Services(
            mailbox,
            self.bus,
            self.provider,
            self.scan,
            self.keepalive_tasks,
            ParentSide(self.supervisor),
            self.assignment,
        )

    async def serve(self, path: str, host_pid: int | None, ready: Callable[[], None]) -> None:
        """Listen until there is nothing left to do."""
        self.mailbox.create()
        prune.remove_stale_drafts(self.mailbox.folder)
        self.supervisor.recover()
        server = await asyncio.start_unix_server(self._talk, path, limit=wire.MAX_LINE, backlog=512)
        os.chmod(path, 0o600)
        self._expect_client(host_pid)
        if host_pid and self.assignment:
            self.assignment.expect_host()
        ready()
        self._background_tasks.start(self._watch_inbox())
        idle = self._background_tasks.start(self._changed.until(self._is_idle))
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, idle.cancel)
        with suppress(asyncio.CancelledError):
            await idle
            while not self._is_idle():  # A client came in the same instant.
                await self._changed.until(self._is_idle)
        self._closing = True
        files.remove(path)
        server.close()

    def warn(self, warning: str) -> None:
        """Tell the session's user, or else commands and the log. Repeats are left out."""
        now = time.monotonic()
        self._warned = {w: at for w, at in self._warned.items() if now - at < _REPEAT_WARNING_AFTER}
        if warning in self._warned:
            return
        self._warned[warning] = now
        if self.session:
            self.session.connection.notify(printable(f"mailbus: {warning}"), "warning")
            return
        logging.warning("%s", warning)
        self._unheard.append(warning)
        self._pass_on_warnings()

    def _hear_warnings(self, peer: wire.Peer) -> None:
        self._hearers.add(peer)
        self._pass_on_warnings()

    def _pass_on_warnings(self) -> None:
        while self._hearers and self._unheard:
            warning = self._unheard.popleft()
            for peer in self._hearers:
                peer.tell("warn", text=warning)

    def scan(self) -> bool:
        scanned = self.bus.scan()
        if self.provider.inbox.skipped_locked:
            asyncio.get_running_loop().call_later(watch.SOON, self._worth_a_scan.set)
        return scanned

    def _is_idle(self) -> bool:
        return not (self._peers or self.keepalive_tasks or self.supervisor.needs_a_broker)

    def _delegations_changed(self) -> None:
        self._changed.fire()
        if self.session:
            self.session.refresh()

    def _expect_client(self, host_pid: int | None = None) -> None:
        """Stay for a client that is on its way: a delegate's host, or whoever started us."""
        if not self._client_expected or self._client_expected.done():
            wait = process_exit(host_pid) if host_pid else asyncio.sleep(_CLIENT_EXPECTED_SECONDS)
            self._client_expected = self.keepalive_tasks.start(wait)
            self._host_expected = host_pid is not None

    async def _watch_inbox(self) -> None:
        loop, wake = asyncio.get_running_loop(), watch.setter(self._worth_a_scan)
        with closing(watch.InboxWatch(self.mailbox.folder, wake)) as watcher:
            while True:
                self._worth_a_scan.clear()
                backstop = loop.call_later(watcher.renew(), self._worth_a_scan.set)
                self.scan()
                await self._worth_a_scan.wait()
                backstop.cancel()

    async def _talk(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if self._closing:
            writer.close()
            return
        peer = wire.Peer(reader, writer)
        desk = DelegationCalls(self.supervisor)
        peer.handlers = {
            **desk.calls(),
            **{name: partial(self._call_session, name) for name in CALLS_FOR_ANYONE},
            "expect_client": self._expect_client,
            "hear_warnings": partial(self._hear_warnings, peer),
            "attach": lambda **hello: self._attach(peer, hello),
        }
        self._peers.add(peer)
        if self._client_expected and not self._host_expected:
            self._client_expected.cancel()
            self._client_expected = None
        writer.write(b"\n")  # The greeting: from here on we stay for this client.
        try:
            await peer.serve()
        finally:
            if self.session and self.session.connection.peer is peer:
                self._detach(self.session)
            desk.leave()
            self._peers.discard(peer)
            self._hearers.discard(peer)
            self._changed.fire()

    async def _call_session(self, call: str, /, **args: Any) -> Any:
        """A host's helper may have connected before the host itself."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_SESSION_EXPECTED):
                await self._changed.until(lambda: self.session)
        if not self.session:
            raise Refused(f"No session has the address {self.mailbox.address} open.")
        result = self.session.calls()[call](**args)
        return await result if inspect.isawaitable(result) else result

    async def _attach(self, peer: wire.Peer, hello: dict[str, Any]) -> dict[str, Any]:
        if hello.pop("address") != self.mailbox.address:
            raise Refused("This is another session's broker.")
        if self.session and self.session.pid == hello["pid"]:
            self.session.connection.peer.close()  # The same host, reloaded.
            self._detach(self.session)
        if self.session:
            raise Refused(
                f"This session is also open in process {self.session.pid}, which gets its mail "
                "and results. Close that one and reload here to have them."
            )
        host, version = hello.pop("host"), hello.pop("version", "")
        connect = hosts.get(host).connection if host else partial(HostConnection, None)
        connection = connect(peer, version)
        session = self.session = Session(self._services, connection, **hello)
        peer.handlers |= session.calls()
        if self._client_expected:
            self._client_expected.cancel()
        self._changed.fire()
        return await session.open()

    def _detach(self, session: Session) -> None:
        self.session = None
        session.close()
        self.provider.take(results_only)
