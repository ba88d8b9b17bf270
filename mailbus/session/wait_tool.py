"""For a session that cannot be woken: its mail and results wait until the model asks for them."""

import itertools
from collections.abc import Awaitable, Callable, Container

from mailbus.session import frames
from mailbus.session.mail import SessionMail
from mailbus.session.turns import Item
from mailbus.tools import Output, Parameter, Tool

_USUAL_SECONDS = 50  # Under the minute at which many clients give up on a call.
_MOST_SECONDS = 3600

WaitUntil = Callable[[Callable[[], object], float], Awaitable[None]]


def wait_tool(mail: SessionMail, wait_until: WaitUntil) -> Tool:
    conversation = mail.conversation
    turns, numbers, latest = conversation.turns, itertools.count(), -1

    async def wait(seconds: float | None) -> Output:
        nonlocal latest
        # Each wait ends a run, as far as we can know. Nobody may be listening to earlier calls
        # any more, so they get no mail, and what was returned and never confirmed comes again.
        ours = latest = next(numbers)
        mail.end_asks()
        conversation.settled(stopped=False)
        patience = min(_USUAL_SECONDS if seconds is None else seconds, _MOST_SECONDS)
        await wait_until(lambda: turns.waiting or latest != ours, patience)
        if latest != ours:
            return Output("A later mailbus_wait has taken this one's place.")
        _, items = turns.take()
        output = one_return(items, mail.offered)
        turns.take_back(items[len(output.keys) :])
        mail.note_offered(output.keys)
        return output

    return Tool(
        "mailbus_wait",
        "Wait for delegates' results and for mail, and return them. Nothing arrives otherwise.",
        [Parameter("seconds", f"How long at most; {_USUAL_SECONDS} if left out", "number")],
        wait,
    )


def one_return(items: list[Item], offered: Container[str]) -> Output:
    """As many of the first items as fit. Repeats go apart from the rest, under one mark."""
    if not items:
        return Output("Nothing has come yet. Wait again.")
    are_repeats = items[0].key in offered
    texts, room = [], frames.RETURN_ROOM
    for item in itertools.takewhile(lambda one: (one.key in offered) == are_repeats, items):
        text = frames.fitted(item._replace(text=item.text.removeprefix(frames.AGAIN)))
        if (size := len(text.encode(errors="replace"))) > room:
            break
        texts.append(text)
        room -= size + len("\n\n")
    keys = tuple(item.key for item in items[: len(texts)])
    before, after = frames.AGAIN if are_repeats else "", frames.MORE if items[len(keys) :] else ""
    return Output(before + "\n\n".join(texts) + after, keys)
