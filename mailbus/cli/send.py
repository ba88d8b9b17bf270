"""`send` and `reply`."""

import json
import os
import sys
from collections.abc import Iterator

import click

from mailbus import delivery, presence
from mailbus.cli import common
from mailbus.envelope import MAX_FILE, STATUSES, Envelope
from mailbus.errors import Refused
from mailbus.ids import is_uuid
from mailbus.mailbox import Mailbox


@click.command()
@click.argument("to", required=False, shell_complete=common.complete_address)
@click.argument("text", nargs=-1)
@click.option(
    "--kind",
    type=click.Choice(["request", "ask", "message"]),
    default="request",
    help="A request or an ask is answered; a message is not. [default: request]",
)
@click.option("--create", is_flag=True, help="Make TO a new address if it does not exist.")
@click.option("--id", metavar="ID", help="Choose the id, so that sending again is harmless.")
@click.option("--wait", is_flag=True, help="Wait for the reply and print that instead.")
@common.timeout_option
@click.option("--jsonl", is_flag=True, help='Send each {"to", "body", "kind"?} line of stdin.')
@common.json_option
@common.pass_mailbox
def send(
    mailbox: Mailbox,
    to: str | None,
    text: tuple[str, ...],
    kind: str,
    create: bool,
    id: str | None,
    wait: bool,
    timeout: float | None,
    jsonl: bool,
    as_json: bool,
) -> None:
    """Send mail, and print its id once it is on disk.

    TO is an address, a running session's name, or the first 8 or more characters of its id.
    With - or no TEXT, the text is read from standard input.

    \b
      mailbus send reviewer "Is the parser change safe?" --wait
      git diff | mailbus send reviewer -
    """
    if timeout is not None and not wait:
        raise click.UsageError("--timeout needs --wait.")
    if jsonl:
        if to or wait or id:
            raise click.UsageError("--jsonl takes no TO, TEXT, --id or --wait.")
        _send_lines(mailbox, kind, create, as_json)
        return
    if to is None:
        raise click.UsageError("Say whom to send to. `mailbus list` shows the addresses.")
    draft = mailbox.draft(to, common.read_text(text), kind=kind, create=create, id=id)
    if wait:
        _print_reply(mailbox, draft, timeout, as_json)
        return
    mailbox.post([draft], maybe_sent=id is not None)
    _print_sent([draft], as_json)
    if is_uuid(draft.to) and not presence.of(mailbox.store, draft.to):
        common.remark(f"Queued: {draft.to} is not running, and gets it when it resumes.")


@click.command()
@click.argument("request_id", metavar="ID")
@click.argument("text", nargs=-1)
@click.option("--status", type=click.Choice(STATUSES), default="done", help="[default: done]")
@common.json_option
@common.pass_mailbox
def reply(
    mailbox: Mailbox, request_id: str, text: tuple[str, ...], status: str, as_json: bool
) -> None:
    """Answer a request or an ask.

    With - or no TEXT, the text is read from standard input.
    """
    _print_sent([mailbox.reply(request_id, common.read_text(text), status=status)], as_json)


def _print_sent(envelopes: list[Envelope], as_json: bool) -> None:
    if as_json:
        common.write_json(envelope.as_dict() for envelope in envelopes)
    else:
        common.write("".join(f"{envelope.id}\n" for envelope in envelopes).encode())


def _print_reply(mailbox: Mailbox, draft: Envelope, timeout: float | None, as_json: bool) -> None:
    with mailbox.exchange(draft, timeout) as answer:
        if as_json:
            common.write_json([answer.as_dict()])
        else:
            common.write_text(answer.body)
    if answer.status not in ("done", ""):
        common.remark(f"The reply's status is {answer.status}.")
        sys.exit(common.EXIT_NOT_DONE)


def _send_lines(mailbox: Mailbox, kind: str, create: bool, as_json: bool) -> None:
    """Send what has arrived so far as one batch, so a fast writer shares its syncs."""
    drafts: list[Envelope] = []
    chosen_ids = False

    def flush() -> None:
        nonlocal chosen_ids
        mailbox.post(drafts, maybe_sent=chosen_ids)
        _print_sent(drafts, as_json)
        drafts.clear()
        chosen_ids = False

    number = 0
    for lines in _lines_as_they_come():
        for line in lines:
            number += 1
            if not line.strip():
                continue
            try:
                fields = {"kind": kind, **_read_line(line)}
                drafts.append(mailbox.draft(create=create, **fields))
            except Refused as refusal:
                flush()
                raise Refused(f"Line {number}: {refusal} It and the rest were not sent.") from None
            chosen_ids |= "id" in fields
            if len(drafts) == delivery.BATCH:
                flush()
        flush()


def _lines_as_they_come() -> Iterator[list[bytearray]]:
    unfinished = bytearray()
    while chunk := os.read(0, 1 << 20):
        unfinished += chunk
        if b"\n" in chunk:
            *lines, unfinished = unfinished.split(b"\n")
            yield lines
        elif len(unfinished) > MAX_FILE:
            raise Refused("A line is far over the limit of 16 MiB a body. It was not sent.")
    yield [unfinished]


def _read_line(line: bytearray) -> dict[str, str]:
    try:
        fields = json.loads(line.decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise Refused(f"it is not JSON in UTF-8 ({error}).") from None
    if not isinstance(fields, dict) or not all(
        isinstance(fields.get(key), str) for key in ("to", "body")
    ):
        raise Refused('it must be an object with "to" and "body" as text.')
    return {key: fields[key] for key in ("to", "body", "kind", "id") if fields.get(key) is not None}
