"""For a session that cannot be woken: its mail and results wait until the model asks for them."""

from collections.abc import Awaitable, Callable

from mailbus.session.conversation import Conversation
from mailbus.tools import Output, Parameter, Tool

_USUAL_SECONDS = 50  # Under the minute at which many clients give up on a call.
_MOST_SECONDS = 3600

WaitUntil = Callable[[Callable[[], object], float], Awaitable[None]]


def wait_tool(conversation: Conversation, wait_until: WaitUntil) -> Tool:
    turns = conversation.turns

    async def wait(seconds: float | None) -> Output:
        # Each wait ends a run, as far as we can know: what was never confirmed comes again.
        conversation.settled(stopped=False)
        patience = min(_USUAL_SECONDS if seconds is None else seconds, _MOST_SECONDS)
        await wait_until(lambda: turns.waiting, patience)
        _, items = turns.take()
        turns.waking = False
        conversation.on_change()
        text = "\n\n".join(item.text for item in items) or "Nothing has come yet. Wait again."
        return Output(text, tuple(item.key for item in items))

    return Tool(
        "mailbus_wait",
        "Wait for delegates' results and for mail, and return them. Nothing arrives otherwise.",
        [Parameter("seconds", f"How long at most; {_USUAL_SECONDS} if left out", "number")],
        wait,
    )
