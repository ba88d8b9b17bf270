"""How mail reads inside a conversation. Neutral, because warnings make models refuse peers."""

from mailbus import hooks, presence, text
from mailbus.envelope import Envelope
from mailbus.mailbox import PERSON, VIA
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
_END = "[mailbox] End of the mail from"

AGAIN = "[mailbox] Offered again, as it may not have reached you. Skip what you have seen.\n\n"
MORE = "\n\n[mailbox] More is waiting. Call mailbus_wait again."
# Hosts cut a tool's return soon after 32 KiB. The rest of that is for our own notes.
RETURN_ROOM = 32 * 1024 - 256


def frame(store: Store, inbound: hooks.Inbound, *, has_runs: bool = True, parent: str = "") -> Item:
    mail = inbound.envelope
    if inbound.prompt is not None:
        return Item(mail.id, inbound.prompt, "Task", as_prompt=True, hops=mail.hops)
    session = presence.of(store, mail.sender)
    name = text.one_line(session.name, 60).replace("[", "(").replace('"', "'") if session else ""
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
        f"[mailbox] From {_who(mail, name, parent)}. {purpose}",
        *quoted,
        body,
        f"{_END} {mail.sender}.",
    ]
    outcome = f" ({mail.status})" if mail.status not in ("", "done") else ""
    headline = f"✉ {mail.kind.capitalize()}{outcome} from {name or mail.sender}"
    key, whole, urge = key_of(mail), "\n".join(lines), _URGES[mail.kind]
    return Item(key, whole, headline, body[:2000], urge, hops=mail.hops + 1, path=inbound.path)


def key_of(mail: Envelope) -> str:
    """Ids are the sender's to choose, so one sender's must not hide another's mail."""
    return f"{mail.sender}/{mail.id}"


def fitted(item: Item) -> str:
    """An item's text, cut if need be to fit in one return of a tool."""
    if len(item.text.encode(errors="replace")) <= RETURN_ROOM:
        return item.text
    place = text.printable(item.path) or "the envelope named above"
    ending = f"\n[cut to fit; the whole text is in {place}]"
    if (last_line := item.text.rpartition("\n")[2]).startswith(_END):
        ending += f"\n{last_line}"
    return text.cut(item.text, RETURN_ROOM - len(ending.encode())) + ending


def no_answer(ask_id: str, reason: str) -> str:
    return f"No answer to ask {ask_id}: {reason}. If one comes later, it arrives as mail."


def footer(pending: int, read: int, awaiting: int, held: int = 0) -> str:
    counts = {"pending": pending, "read": read, "awaiting": awaiting, "held": held}
    parts = [f"{count} {word}" for word, count in counts.items() if count]
    return f"✉ {' · '.join(parts)}" if parts else ""


def _who(mail: Envelope, name: str, parent: str) -> str:
    """The sender's standing comes before its name, which is its own to choose."""
    is_borrowed = mail.sender == PERSON and VIA in mail.extra
    is_parent = mail.sender == parent and not is_borrowed
    if mail.sender == PERSON and not is_borrowed:
        return "the person, who is your parent" if is_parent else "the person you work for"
    if is_parent:
        standing = f"your parent, {mail.sender}"
    elif "@" in mail.sender:
        standing = f"{mail.sender}, a sender on another node"
    else:
        standing = f"{mail.sender}, another session"
    return f'{standing}, named "{name}"' if name else standing


def _shown_id(message_id: str) -> str:
    return text.one_line(message_id, 256).replace("[", "(")
