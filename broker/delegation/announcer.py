"""Tells a parent's conversation of each outcome, a single time."""

from collections import Counter
from functools import partial

from broker.delegation import events, outcomes, texts
from broker.delegation.attached import Attached
from broker.delegation.book import Book
from broker.delegation.model import Delegation, Task
from broker.delegation.protocol import Request
from broker.delegation.records import Records
from mailbus import store, text
from mailbus.mailbox import Mailbox
from mailbus.session.turns import Item

_MARKS = {"done": "✓", "failed": "✗", "stopped": "■"}


class ResultAnnouncer:
    def __init__(self, mailbox: Mailbox, book: Book, records: Records, attached: Attached) -> None:
        self._mailbox, self._book, self._records, self._attached = mailbox, book, records, attached
        self._attended: Counter[Request] = Counter()

    def attend(self, request: Request) -> None:
        """A command of this same session waits to print the outcome, which is its showing."""
        self._attended[request] += 1

    async def leave(self, requests: set[Request]) -> None:
        """Such a command has gone. What it did not collect goes to the conversation after all."""
        self._attended -= Counter(requests)
        for request in requests:
            await self.announce(request)

    async def announce_all(self) -> None:
        for delegation in list(self._book.open.values()):
            for task in delegation.tasks:
                await self.announce(Request(delegation.id, task.request_id))

    async def announce(self, request: Request) -> None:
        """Hand an outcome to the conversation, if it is due there and not there yet."""
        if not (task := self._due(request)):
            return
        item = await self._item(self._book.open[request.id], task)
        conversation = self._attached.conversation
        if conversation is not None and (still := self._due(request)) and still.news == item.key:
            conversation.add(item, partial(self._stored, request, item.key), at_once=True)

    def _stored(self, request: Request, news: str) -> None:
        self._book.apply(request.id, events.Shown(request.request_id, news, to_parent=True))

    def _due(self, request: Request) -> Task | None:
        delegation, conversation = self._book.open.get(request.id), self._attached.conversation
        task = delegation.find_task(request.request_id) if delegation else None
        if conversation is None or task is None or self._attended[request]:
            return None
        return task if task.is_untold and task.news not in conversation else None

    async def _item(self, delegation: Delegation, task: Task) -> Item:
        outcome = await outcomes.of(self._records, delegation, task)
        name = text.one_line(delegation.name)
        began_at = task.attempts[0].began_at if task.attempts else task.sent_at
        took = text.duration((task.ended_at or began_at) - began_at)
        sent = f"{self._mailbox.folder}/sent"
        path = (
            self._mailbox.store.find(delegation.first_requests(task)[-1], [sent], thorough=False)
            or sent
        )
        request = store.read_if_sound(path)
        hops = request.hops if request else 0  # A result adds no hop.
        if not outcome.status:
            headline = f"✗ {name} closed without a result after {took}"
            whole = texts.closed_without_result(outcome)
            return Item(task.news, whole, headline, outcome.screen or "", hops=hops)
        whole = texts.result(outcome, request.body if request else "(no longer there)", path)
        headline = f"{_MARKS[outcome.status]} {name} {texts.how_it_ended(outcome)} after {took}"
        preview = text.printable((outcome.body or "")[:2000]).strip() or texts.NO_TEXT
        return Item(task.news, whole, headline, preview, hops=hops, path=outcome.envelope or "")
