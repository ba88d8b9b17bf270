"""`mcp`."""

import os
import uuid

import click

from broker.cli import shell
from mailbus.cli import common
from mailbus.mailbox import Mailbox


@click.command()
@click.option(
    "--as",
    "address",
    metavar="ADDRESS",
    help="Keep this address, and its mail, between runs. [default: MAILBUS_ADDRESS, or a new one]",
)
@common.root_option
@shell.agents_option
def mcp(address: str | None, root: str | None, agent_dirs: tuple[str, ...]) -> None:
    """Serve the mail and delegation tools to any MCP client.

    It speaks MCP on standard input and output. Such a client cannot be woken, so it also gets
    the tool mailbus_wait, which blocks until a result or mail comes.
    """
    import asyncio

    from broker.hosts import mcp_clients

    mailbox = Mailbox(address or os.environ.get("MAILBUS_ADDRESS") or str(uuid.uuid4()), root)
    asyncio.run(mcp_clients.serve(mailbox, shell.caller(agent_dirs)))
