"""The parent's session, while one is attached to its broker."""

from dataclasses import dataclass
from typing import Literal, Protocol

from broker.caller import Caller
from broker.delegation.spec import Launch
from mailbus.session.conversation import Conversation


class ParentHost(Protocol):
    async def caller(self) -> Caller:
        """The session as a parent, as it stands now."""

    async def emit_launch(self, launch: Launch) -> None:
        """Let the host's own listeners extend a launch."""

    def notify(self, text: str, level: Literal["info", "warning", "error"] = "info") -> None:
        """Tell the person, and not the model."""


@dataclass
class Attached:
    conversation: Conversation | None = None
    host: ParentHost | None = None
