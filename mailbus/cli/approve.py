"""`approve`."""

import click

from mailbus import approvals, files, presence
from mailbus.approvals import Approvals
from mailbus.cli import common
from mailbus.errors import Refused
from mailbus.mailbox import is_in_an_agents_shell
from mailbus.store import Store


@click.command()
@click.argument("codes", metavar="[CODE]...", nargs=-1)
@click.option("--decline", is_flag=True, help="Turn the mail away instead.")
@common.root_option
@common.json_option
def approve(codes: tuple[str, ...], decline: bool, root: str | None, as_json: bool) -> None:
    """Let held mail wake a session that has more power.

    With no CODE, list the mail that is held. The code `all` means all of it.
    """
    store = Store(root)
    if presence.around(store) or is_in_an_agents_shell():
        raise Refused("Only the person can see to held mail, in a terminal of their own.")
    if decline and not codes:
        raise click.UsageError("Say which mail to decline. `mailbus approve` lists the codes.")
    books = [Approvals(store, one, common.remark) for one in files.names_in(store.own("held"))]
    waiting = [held for book in books for held in book.waiting()]
    chosen = approvals.choose(waiting, codes) if codes else waiting
    for held in chosen:
        line, mail = held.describe(store), held.mail
        if codes:
            decision: approvals.Decision = "declined" if decline else "allowed"
            Approvals(store, mail.to, common.remark).decide(mail, decision)
            line = f"{decision.capitalize()} {mail.kind} {held.code}."
            if not presence.of(store, mail.to):
                line += f" That takes effect when {mail.to} resumes."
        if as_json:
            common.write_json([{"code": held.code, "excess": held.excess, "mail": mail.as_dict()}])
        else:
            common.write_text(line)
    if not chosen:
        common.remark("No mail is held.")
