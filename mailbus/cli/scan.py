"""`scan`."""

from itertools import islice
from typing import Any

import click

from mailbus.cli import common
from mailbus.errors import TimedOut
from mailbus.mailbox import Mailbox

_BATCH = 64


@click.command()
@click.option("--wait", is_flag=True, help="If there is no mail, wait for some.")
@click.option("--follow", is_flag=True, help="Go on printing mail as it comes.")
@common.timeout_option
@click.option("--max", "limit", type=click.IntRange(min=1), metavar="N", help="Take at most N.")
@click.option("--peek", is_flag=True, help="Print waiting mail, and leave it waiting.")
@common.json_option
@common.pass_mailbox
def scan(
    mailbox: Mailbox,
    wait: bool,
    follow: bool,
    timeout: float | None,
    limit: int | None,
    peek: bool,
    as_json: bool,
) -> None:
    """Take and print the mail that waits for you.

    A message counts as read once it is written to standard output. If this command dies
    first, the next reader gets it, marked as redelivered.

    \b
      mailbus scan --as builder --follow --json
    """
    if wait + follow + peek > 1:
        raise click.UsageError("Choose one of --wait, --follow and --peek.")
    if timeout is not None and not (wait or follow):
        raise click.UsageError("--timeout needs --wait or --follow.")
    if peek:
        for envelope, path in islice(mailbox.peek(), limit):
            print_mail([{**envelope.as_dict(), "path": path}], as_json)
        return
    count = 0
    for batch in mailbox.receive_batches(
        _BATCH, wait=wait, follow=follow, timeout=timeout, limit=limit
    ):
        print_mail([mail.as_dict() | {"path": mail.path} for mail in batch], as_json)
        count += len(batch)
    if (wait or follow) and count < (limit if follow and limit else 1):
        raise TimedOut(f"{count or 'No'} mail came for {mailbox.address} in {timeout:g} s.")


def print_mail(messages: list[dict[str, Any]], as_json: bool) -> None:
    if as_json:
        common.write_json(messages)
    else:
        common.write_text("".join(map(_for_a_person, messages)))


def _for_a_person(mail: dict[str, Any]) -> str:
    from mailbus.text import one_line

    heading = f"{mail['kind']} {mail['id']} from {mail['from']} to {mail['to']} {mail['ts']}"
    if mail["in_reply_to"]:
        heading += f" [{mail['status'] or 'done'}] answering {', '.join(mail['in_reply_to'])}"
    if mail.get("redelivered"):
        heading += " (redelivered)"
    # Indented, so that no body can pass for the next heading.
    body = "".join(f"  {line}\n" for line in mail["body"].splitlines())
    return f"{one_line(heading, 4000)}\n{body}\n"
