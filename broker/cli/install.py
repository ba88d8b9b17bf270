"""`install` and `uninstall`."""

import click

from broker import hosts
from broker.cli import shell
from mailbus.cli import common


@click.command()
@click.argument("host", type=click.Choice(hosts.PROGRAMS))
def install(host: str) -> None:
    """Load mailbus in every session of an agent program.

    Its other settings stay as they are, and a second install changes nothing.
    """
    common.refuse_in_a_limited_shell()
    common.write_text("\n".join(hosts.part(host, "installation").install(shell.caller())))


@click.command()
@click.argument("host", type=click.Choice(hosts.PROGRAMS))
def uninstall(host: str) -> None:
    """Undo `install`. Your mail and agent files stay."""
    common.refuse_in_a_limited_shell()
    common.write_text("\n".join(hosts.part(host, "installation").uninstall(shell.caller())))
