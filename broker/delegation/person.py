"""What the parent's person is told on screen, and no model."""

from collections.abc import Iterable

from broker.delegation import texts
from broker.delegation.attached import Attached
from broker.delegation.protocol import Status
from broker.rpc.channel import connected
from mailbus import presence, system
from mailbus.errors import Disconnected
from mailbus.mailbox import Mailbox


class PersonNotices:
    def __init__(self, mailbox: Mailbox, attached: Attached) -> None:
        self._mailbox, self._attached = mailbox, attached
        self._said: dict[str, set[object]] = {}  # By delegation.
        self._moved_on: presence.Presence | None = None
        self._heard_of: set[str] = set()
        self._pauses: dict[str | None, float] = {}  # The last one told of, by model.

    @property
    def has_moved_on(self) -> bool:
        """Whether the parent's program still runs, with another session in it."""
        gone = self._moved_on
        return gone is not None and system.is_running(gone.pid, gone.started)

    def has_heard_of(self, request_id: str) -> bool:
        return request_id in self._heard_of

    def session_changed(self, *, for_another: bool, untold: Iterable[str] = ()) -> None:
        """`untold` has the requests whose outcome came while the session was still open."""
        me = presence.of(self._mailbox.store, self._mailbox.address)
        self._moved_on = me if for_another else None
        self._heard_of = set(untold)

    def pass_on(self, status: Status) -> None:
        """Show what a delegate has for the person, once each."""
        if not (host := self._attached.host):
            return
        lines: dict[object, str] = {one: texts.notice(status, one) for one in status.notices}
        if status.activity == "waiting-for-person":
            lines[status.since] = texts.needs_person(status)
        if status.paused_until and self._pauses.get(status.model) != status.paused_until:
            self._pauses[status.model] = status.paused_until
            lines[status.paused_until] = texts.notice(status, status.note or "")
        said = self._said.setdefault(status.id, set())
        for key, line in lines.items():
            if key not in said:
                said.add(key)
                host.notify(line, "warning")

    def forget(self, key: str) -> None:
        self._said.pop(key, None)

    async def tell_next_session(self, status: Status) -> None:
        """An outcome stays with the session that asked, so its person must hear that it came."""
        if not (self._moved_on and self.has_moved_on):
            return
        store, pid = self._mailbox.store, self._moved_on.pid
        successors = [one for one in presence.everyone(store) if one.pid == pid]
        if not successors:
            raise Disconnected("The session that replaces its parent has not opened yet.")
        lines = [texts.came_after_clear(status), *(texts.notice(status, n) for n in status.notices)]
        for successor in successors:
            async with connected(store, successor.address) as broker:
                await broker.call("notify_person", text="\n".join(lines))
        self._heard_of.add(status.request_id)
