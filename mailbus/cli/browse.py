"""`list`, `log` and `show`."""

import click

from mailbus import addressing, history
from mailbus.cli import common
from mailbus.cli.scan import print_mail
from mailbus.mailbox import Mailbox
from mailbus.relay import directory
from mailbus.text import duration, one_line


@click.command("list")
@common.json_option
@common.pass_mailbox
def list_addresses(mailbox: Mailbox, as_json: bool) -> None:
    """List the addresses, here and on other nodes, with unread mail."""
    summaries = [history.summary(mailbox.store, address) for address in mailbox.store.addresses()]
    summaries.sort(key=lambda one: not one["running"])
    summaries += directory.summaries(mailbox.store, common.remark)
    if as_json:
        common.write_json(summaries)
    elif not summaries:
        common.remark("There are no addresses yet. `mailbus scan --as NAME` makes one.")
    else:
        rows = [
            [
                one["address"],
                one["name"] or "",
                one["state"],
                "" if one["unread"] is None else str(one["unread"]),
                duration(one["oldest_unread_seconds"]) if one["oldest_unread"] else "",
                one["cwd"] or "",
            ]
            for one in summaries
        ]
        common.write_table(["ADDRESS", "NAME", "STATE", "UNREAD", "OLDEST", "FOLDER"], rows)


@click.command()
@click.argument(
    "whose", metavar="[ADDRESS]", required=False, shell_complete=common.complete_address
)
@click.option(
    "--max",
    "limit",
    type=click.IntRange(min=1),
    default=50,
    metavar="N",
    help="The latest N messages. [default: 50]",
)
@common.json_option
@common.pass_mailbox
def log(mailbox: Mailbox, whose: str | None, limit: int, as_json: bool) -> None:
    """Show recent mail as threads, for everyone or for one address."""
    address = addressing.resolve(mailbox.store, whose) if whose else None
    threads = history.threads(mailbox.store, address, limit)
    if as_json:
        common.write_json(envelope.as_dict() for thread in threads for envelope in thread)
        return
    if not threads:
        common.remark("There is no mail yet.")
    for thread in threads:
        for place, one in enumerate(thread):
            heading = f"{one.ts[:19]} {one.sender} → {one.to} {one.status or one.kind} {one.id}"
            lead, indent = ("  ↳ ", "      ") if place else ("", "  ")
            common.write_text(f"{lead}{one_line(heading, 700)}\n{indent}{one_line(one.body, 100)}")


@click.command()
@click.argument("message_id", metavar="ID")
@common.json_option
@common.pass_mailbox
def show(mailbox: Mailbox, message_id: str, as_json: bool) -> None:
    """Print one message whole."""
    envelope, path = history.find(mailbox.store, message_id)
    print_mail([{**envelope.as_dict(), "path": path}], as_json)
