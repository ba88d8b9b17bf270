"""The Maildir provider of the `message:*` hooks."""

from collections.abc import Callable

from mailbus import hooks, presence, store
from mailbus.envelope import Envelope, compose
from mailbus.errors import MailbusError, explain
from mailbus.holds import Hold
from mailbus.inbox import Inbox, Mail, Wanted, ordinary_mail
from mailbus.mailbox import Mailbox

MAX_CLAIMS = 128

Keeper = Callable[[Mail, hooks.Inbound], None]


def results_only(_envelope: Envelope, hold: Hold | None) -> bool:
    return hold == "result"


def everything(_envelope: Envelope, _hold: Hold | None) -> bool:
    return True


class Provider:
    """Serves one address on a bus.

    Mail that a listener handles is acknowledged, and the rest is left for other readers. In a
    session, a keeper gets each instead, once the listeners have had it.
    """

    def __init__(self, mailbox: Mailbox, bus: hooks.Bus, wanted: Wanted = ordinary_mail) -> None:
        self.mailbox, self._bus = mailbox, bus
        self.on_sent: Callable[[Envelope], None] = lambda _request: None
        self.is_behind = False  # The last scan stopped at MAX_CLAIMS.
        self._scanning = False
        self.take(wanted)
        bus.on(hooks.SEND, self._send)
        bus.on(hooks.REPLY, self._reply)
        bus.on(hooks.SCAN, self._scan)

    def take(self, wanted: Wanted, keeper: Keeper | None = None) -> None:
        """Choose which mail to claim from now on."""
        self.inbox = Inbox(self.mailbox.store, self.mailbox.address, self.mailbox.warn, wanted)
        self._keeper = keeper

    def _send(self, send: hooks.Send) -> None:
        if send.envelope or send.error:
            return  # Another provider came first.
        try:
            if send.task:
                send.envelope = self._send_task(send.to, send.body)
            else:
                send.envelope = self.mailbox.send(send.to, send.body, create=True)
                self.on_sent(send.envelope)
        except (MailbusError, OSError) as error:
            send.error = None if send.envelope else explain(error)

    def _send_task(self, to: str, body: str) -> Envelope:
        session = presence.of(self.mailbox.store, self.mailbox.address)
        task = compose(self.mailbox.address, to, body, hops=session.hops if session else 0)
        self.inbox.holds.keep_result(task)
        try:
            self.mailbox.post([task], maybe_sent=False)
        except OSError:
            self.inbox.holds.forget(task.id)
            raise
        return task

    def _reply(self, reply: hooks.Reply) -> None:
        if reply.envelope or reply.error:
            return
        requests = [reply.in_reply_to] if isinstance(reply.in_reply_to, str) else reply.in_reply_to
        try:
            reply.envelope = self.mailbox.answer(
                reply.to, requests, reply.body, status=reply.status
            )
        except (MailbusError, OSError) as error:
            reply.error = explain(error)

    def _scan(self, scan: hooks.Scan) -> None:
        if self._scanning:
            return  # A listener asked from inside a scan, which is not over yet.
        self._scanning = True
        try:
            scan.scanned = self._emit_waiting()
        except (MailbusError, OSError) as error:
            self.mailbox.warn(f"Could not read the inbox: {explain(error)}")
        finally:
            self._scanning = False

    def _emit_waiting(self) -> bool:
        claims = self.inbox.claim_all()
        unrecorded: list[Mail] = []
        self.is_behind = False
        try:
            while len(self.inbox.claimed) < MAX_CLAIMS:
                if (mail := next(claims, None)) is None:
                    return not unrecorded and not self.inbox.skipped_locked
                if not self._emit(mail):
                    unrecorded.append(mail)
            self.is_behind = True
            return False
        finally:
            for mail in unrecorded:
                mail.release(unseen=True)
                self.inbox.ignored.clear()

    def _emit(self, mail: Mail) -> bool:
        """False if this is a result that its listener failed to record: it must come again."""
        inbound = hooks.Inbound(mail.envelope, mail.path, self._requests(mail), mail.redelivered)
        sound = self._bus.emit(hooks.INBOUND, inbound)
        if mail.hold == "result" and not sound and not inbound.handled:
            return False
        if self._keeper:
            self._keeper(mail, inbound)
        elif inbound.handled:
            mail.acknowledge()
        else:
            mail.release(unseen=True)
        return True

    def _requests(self, mail: Mail) -> list[hooks.Sent]:
        sent = [f"{self.mailbox.folder}/sent"]
        paths = (
            self.mailbox.store.find(request_id, sent, thorough=False)
            for request_id in mail.envelope.in_reply_to
        )
        return [
            hooks.Sent(request, path)
            for path in paths
            if path and (request := store.read_if_sound(path))
        ]
