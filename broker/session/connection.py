"""The effects that a broker can have on its host. Every host's adapter answers these calls."""

from typing import Any, Literal

from broker.caller import Caller
from broker.delegation.spec import Launch
from broker.rpc.wire import Peer
from mailbus import hooks
from mailbus.session.conversation import Shown
from mailbus.session.turns import How, Item

Level = Literal["info", "warning", "error"]


class HostConnection:
    """A host subclasses this where its adapter needs more, or less, than the plain calls."""

    def __init__(self, host: str | None, peer: Peer, version: str) -> None:
        self.host, self.peer, self.version = host, peer, version

    async def show(self, how: How, items: list[Item]) -> Shown:
        """Put items in the conversation. Raises Refused if a run for them cannot be started."""
        fields = ("key", "text", "headline", "preview", "as_prompt")
        shown = [{name: getattr(item, name) for name in fields} for item in items]
        return Shown(await self.peer.call("show", how=how.value, items=shown))

    async def caller(self) -> Caller:
        """The session as a parent, as it stands now."""
        return Caller(host=self.host, **await self.peer.call("describe"))

    async def emit_inbound(self, mail: list[hooks.Inbound]) -> None:
        """For a host with hooks of its own."""

    async def emit_launch(self, launch: Launch) -> None:
        """For a host with hooks of its own."""

    def notify(self, text: str, level: Level = "info") -> None:
        """Tell the user, and not the model."""
        self.peer.tell("notify", text=text, level=level)

    def update(self, view: dict[str, Any]) -> None:
        """`footer` is text, `guarding` says to call `admit`, and `tools` turns some on or off."""
        self.peer.tell("update", **view)

    def abort(self) -> None:
        self.peer.tell("abort")

    async def quit(self) -> bool:
        """End the host, unless a person has begun to type there."""
        return bool(await self.peer.call("quit"))


def inbound_as_dict(inbound: hooks.Inbound) -> dict[str, Any]:
    """The payload of `message:inbound`, for a host's own listeners."""
    marks = {"redelivered": True} if inbound.redelivered else {}
    return {
        "envelope": inbound.envelope.as_dict() | marks,
        "path": inbound.path,
        "requests": [{"envelope": e.as_dict(), "path": path} for e, path in inbound.requests],
        "handled": inbound.handled,
    }
