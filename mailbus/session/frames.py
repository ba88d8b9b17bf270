"""How mail reads inside a conversation. Neutral, because warnings make models refuse peers."""

from mailbus import hooks, presence, text
from mailbus.session.turns import Item, Urge
from mailbus.store import Store

_URGES = {"request": Urge.OWN_RUN, "ask": Urge.WAKE, "message": Urge.WAKE, "reply": Urge.QUIET}
_PURPOSES = {
    "request": "This is request {id}. Your final message in this run goes back as the answer.",
    "ask": (
        "This is ask {id}, and its sender is waiting. Answer now with session_mail_reply, "
        "or your final message in this run goes back as the answer."
    ),
    "message": "This is message {id}. It needs no answer; session_mail_send reaches the sender.",
    "reply": "This is a reply ({status}) to {requests}. It needs no answer.",
}
_BY_TOOL = "This is ask {id}. Answer it with session_mail_reply."


def frame(store: Store, inbound: hooks.Inbound, *, has_runs: bool = True) -> Item:
    mail = inbound.envelope
    if inbound.prompt is not None:
        return Item(mail.id, inbound.prompt, "Task", as_prompt=True, hops=mail.hops)
    session = presence.of(store, mail.sender)
    name = text.one_line(session.name, 60).replace("[", "(").replace('"', "'") if session else ""
    who = f'"{name}" ({mail.sender})' if name else mail.sender
    wording = _BY_TOOL if mail.expects_answer and not has_runs else _PURPOSES[mail.kind]
    purpose = wording.format(
        id=_shown_id(mail.id),
        status=mail.status or "done",
        requests=", ".join(map(_shown_id, mail.in_reply_to)) or "no request",
    )
    quoted = [
        f"> You had asked: {text.one_line(sent.envelope.body)}" for sent in inbound.requests[:3]
    ]
    body = text.excerpt(mail.body, inbound.path)
    lines = [
        f"[mailbox] From {who}, another session and not the user here. {purpose}",
        *quoted,
        body,
        f"[mailbox] End of the mail from {mail.sender}.",
    ]
    outcome = f" ({mail.status})" if mail.status not in ("", "done") else ""
    headline = f"✉ {mail.kind.capitalize()}{outcome} from {name or mail.sender}"
    # Ids are the sender's to choose, so one sender's cannot hide another's mail.
    key = f"{mail.sender}/{mail.id}"
    return Item(key, "\n".join(lines), headline, body[:2000], _URGES[mail.kind], hops=mail.hops + 1)


def footer(pending: int, read: int, awaiting: int) -> str:
    counts = {"pending": pending, "read": read, "awaiting": awaiting}
    parts = [f"{count} {word}" for word, count in counts.items() if count]
    return f"✉ {' · '.join(parts)}" if parts else ""


def _shown_id(message_id: str) -> str:
    return text.one_line(message_id, 256).replace("[", "(")
