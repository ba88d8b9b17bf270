"""A plugin that takes mail over: messages from `ci` go to ~/ci.log, and wake no session.

Install it where mailbus is installed: pip install ./examples/plugin
"""

import os
from pathlib import Path

from mailbus import hooks


def register(bus: hooks.Bus) -> None:
    bus.on(hooks.INBOUND, log_ci_mail)


def log_ci_mail(inbound: hooks.Inbound) -> None:
    mail = inbound.envelope
    if inbound.handled or (mail.sender, mail.kind) != ("ci", "message"):
        return
    with open(Path.home() / "ci.log", "a") as log:
        print(mail.body, file=log, flush=True)
        os.fsync(log.fileno())
    # Only once it is recorded, because this acknowledges the mail.
    inbound.handled = True
