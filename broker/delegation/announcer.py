"""Tells a parent's conversation of each outcome, a single time."""

from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial

from broker.delegation import texts, views
from broker.delegation.model import Delegation, Task
from broker.delegation.records import Records
from mailbus import store, text
from mailbus.mailbox import Mailbox
from mailbus.session.conversation import Conversation
from mailbus.session.turns import Item

_MARKS = {"done": "✓", "failed": "✗", "stopped": "■"}


class ResultAnnouncer:
    def __init__(self, mailbox: Mailbox, save: Callable[[Delegation], None]) -> None:
        self.conversation: Conversation | None = None
        # Delegations whose outcome a command of this same session is waiting to print.
        self.attended: Counter[str] = Counter()
        self._mailbox, self._records, self._save = mailbox, Records(mailbox.store), save

    async def announce(self, delegations: Iterable[Delegation]) -> None:
        for delegation in list(delegations):
            for task in delegation.tasks:
                if self._is_due(delegation, task):
                    item = await self._item(delegation, task)
                    if self.conversation is not None and self._is_due(delegation, task):
                        told = partial(self.mark_told, delegation, task, item.key)
                        self.conversation.add(item, told, at_once=True)

    def mark_told(self, delegation: Delegation, task: Task, news: str) -> None:
        if task.told != task.news:
            task.told = news
            self._save(delegation)

    def _is_due(self, delegation: Delegation, task: Task) -> bool:
        return (
            self.conversation is not None
            and task.is_untold
            and task.news not in self.conversation
            and not self.attended[delegation.id]
        )

    async def _item(self, delegation: Delegation, task: Task) -> Item:
        key, outcome = task.news, await views.outcome(self._records, delegation, task)
        name = text.one_line(delegation.name)
        took = text.duration((task.ended_at or task.sent_at) - (task.launched_at or task.sent_at))
        sent = f"{self._mailbox.folder}/sent"
        path = self._mailbox.store.find(task.request_id, [sent], thorough=False) or sent
        request = store.read_if_sound(path)
        hops = request.hops if request else 0  # A result adds no hop.
        if not outcome["status"]:
            headline = f"✗ {name} closed without a result after {took}"
            return Item(key, texts.closed_without_result(outcome), headline, task.note, hops=hops)
        whole = texts.result(outcome, request.body if request else "(no longer there)", path)
        headline = f"{_MARKS[outcome['status']]} {name} {outcome['status']} after {took}"
        preview = text.printable(outcome["body"][:2000]).strip() or texts.NO_TEXT
        return Item(key, whole, headline, preview, hops=hops)
