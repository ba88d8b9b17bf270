"""`relay`."""

import click

from mailbus.cli import common
from mailbus.envelope import check_address
from mailbus.errors import Refused
from mailbus.store import Store


@click.command()
@click.option("--node", required=True, metavar="NAME", help="This root's name on the network.")
@click.option("--url", required=True, metavar="URL", help="The NATS server: tls://HOST:PORT.")
@click.option(
    "--creds",
    metavar="FILE",
    type=click.Path(exists=True, dir_okay=False, resolve_path=True),
    help="A private TOML file with user, password and perhaps ca.",
)
@click.option(
    "--expose",
    "exposed",
    multiple=True,
    metavar="ADDRESS",
    shell_complete=common.complete_address,
    help="Let other nodes write to this address. May be repeated.",
)
@common.root_option
def relay(
    node: str, url: str, creds: str | None, exposed: tuple[str, ...], root: str | None
) -> None:
    """Carry mail to and from other machines, until stopped.

    Others reach an exposed address as ADDRESS@NAME. Any other address gets only replies to
    what it sent. Off loopback, --creds and a tls:// URL are required.

    \b
      mailbus relay --node desk --url nats://127.0.0.1:4222 --expose reviewer
    """
    from mailbus.relay.access import Access

    common.refuse_in_a_limited_shell()
    access = Access(node, url, creds)
    access.check()
    for address in map(check_address, exposed):
        if "@" in address:
            raise Refused(f"{address} is on another node. Expose a local address.")
    from mailbus.relay import connection, service

    connection.run(service.Relay(Store(root), access, frozenset(exposed), common.remark).run())
