"""The `message:*` hooks that a host's own extensions emit, carried over to the broker's bus."""

import time
from collections.abc import Callable
from typing import Any

from broker.rpc.wire import Handler
from broker.session.connection import inbound_as_dict
from mailbus import hooks
from mailbus.errors import Refused
from mailbus.session.mail import SessionMail


class HostHooks:
    def __init__(self, bus: hooks.Bus, mail: SessionMail, scan: Callable[[], bool]) -> None:
        self._bus, self._mail, self._scan_inbox = bus, mail, scan

    def calls(self) -> dict[str, Handler]:
        return {hooks.SEND: self._send, hooks.REPLY: self._reply, hooks.SCAN: self._scan}

    def _send(self, expires: float, to: Any = None, body: Any = None) -> dict[str, Any]:
        return self._emit(hooks.SEND, hooks.Send(to, body), expires)

    def _reply(self, expires: float, **given: Any) -> dict[str, Any]:
        requests = given.get("inReplyTo")
        reply = hooks.Reply(
            given.get("to", ""),
            requests if isinstance(requests, list | str) else (),
            given.get("body", ""),
            given.get("status") or "done",
        )
        return self._emit(hooks.REPLY, reply, expires)

    def _emit(self, hook: str, payload: hooks.Send | hooks.Reply, expires: float) -> dict[str, Any]:
        if time.time() > expires:
            raise Refused("Too late: the caller has been told that this failed.")
        self._bus.emit(hook, payload)
        if payload.envelope:
            return {"envelope": payload.envelope.as_dict()}
        return {"error": payload.error} if payload.error else {}

    def _scan(self, handled: dict[str, bool]) -> dict[str, Any]:
        """Take the host's word on what it has emitted, and return what it has still to emit."""
        seen = [pair for pair in self._mail.arrivals if pair[1].path in handled]
        for _, inbound in seen:
            inbound.handled |= handled[inbound.path]
        self._mail.sort(seen)
        scanned = self._mail.is_open and self._scan_inbox()
        mail = [inbound_as_dict(inbound) for _, inbound in self._mail.arrivals]
        return {"scanned": scanned, "mail": mail}
