"""Durable mail between coding agents. `Mailbox` is the place to start."""

from mailbus.envelope import Envelope
from mailbus.errors import Refused, TimedOut
from mailbus.inbox import Mail
from mailbus.mailbox import Mailbox

__all__ = ["Envelope", "Mail", "Mailbox", "Refused", "TimedOut"]
