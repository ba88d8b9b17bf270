"""`mailbus run`. Every session's start waits for this, so it imports next to nothing."""

import os
import sys

from broker import hosts


def become(host: str, args: list[str]) -> None:
    """Replace this process by an agent program, with mailbus loaded."""
    program = hosts.part(host, "program")
    try:
        command, env = program.with_mailbus([host], args)
        os.execvpe(command[0], command, os.environ | env)
    except Exception as error:
        from mailbus.errors import MailbusError, explain
        from mailbus.mailbox import to_stderr

        if not isinstance(error, MailbusError | OSError):
            raise
        to_stderr(program.MISSING if isinstance(error, FileNotFoundError) else explain(error))
        sys.exit(1)
