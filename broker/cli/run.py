"""`run` and `broker`."""

import click

from broker import hosts
from broker.hosts import handover
from mailbus.cli import common


@click.command(context_settings={"ignore_unknown_options": True, "allow_interspersed_args": False})
@click.argument("host", type=click.Choice(hosts.PROGRAMS))
@click.argument("args", nargs=-1, type=click.UNPROCESSED)
def run(host: str, args: tuple[str, ...]) -> None:
    """Start an agent program with mailbus loaded.

    That lasts for this launch only. ARGS go to the program unchanged.

    \b
      mailbus run pi --continue
    """
    common.refuse_in_a_limited_shell()
    handover.become(host, list(args))


@click.command()
def broker() -> None:
    """The per-session process. Hosts start it; you never have to.

    It reads {"address": ...} as a line of standard input, prints its socket's path, and exits
    when it has nothing left to do.
    """
    from broker.server.startup import main

    main()
