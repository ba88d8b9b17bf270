"""One thread's turns: their events go to the broker as runs, and its items go into them."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from broker.background import Signal
from broker.hosts.codex.app_server import AppServer, Json
from broker.hosts.codex.attachment import Attachment
from mailbus.errors import Refused

_OURS = "mailbus "  # Starts the client id of a message of ours. The items' keys follow.
_STATUSES = {"completed": "done", "interrupted": "stopped"}
_WRITING = ("commandExecution", "fileChange", "mcpToolCall")
_TOOLS = (*_WRITING, "dynamicToolCall", "collabAgentToolCall", "imageView", "sleep")
_NEWS_COMES_WITHIN = 3.0  # For news that may never come, such as a goal's next turn.


class Runs:
    """A run is a turn, with the work that follows from it: its subagents, and an active goal."""

    def __init__(
        self,
        thread_id: str,
        server: AppServer,
        broker: Attachment,
        notify: Callable[[str], None],
        on_change: Callable[[], None],
    ) -> None:
        self.thread_id = thread_id
        self.running = False
        self.turn_id: str | None = None
        self.for_next_gap: list[Json] = []
        self._server, self._broker = server, broker
        self._notify, self._on_change = notify, on_change
        self._changed = Signal()
        self._turns_seen: set[str] = set()
        self._stored: set[str] = set()
        self._sent: dict[str, Json] = {}  # Given to Codex in this run, by key.
        self._turn_is_coming = False
        self._is_aside = False  # Codex has a turn that is no run, as for /compact.
        self._has_goal = False
        self._flags: dict[str, list[str]] = {}  # Of each active thread, subagents' included.
        self._tools_at_work: set[str] = set()
        self._answers: list[str] = []
        self._said = ""
        self._said_last = False  # No tool call has followed it.
        self._outcome: Json | None = None  # Of the last turn, while the run goes on.
        self._goal_timer: asyncio.TimerHandle | None = None

    @property
    def is_idle(self) -> bool:
        return not (self.running or self._turn_is_coming or self._is_aside)

    async def recall(self) -> None:
        """Learn what a resumed thread stored last, which a crash may have left unacknowledged."""
        with suppress(Refused):  # A thread with no turn yet has no list.
            page = await self._server.call(
                "thread/items/list", threadId=self.thread_id, limit=50, sortDirection="desc"
            )
            self._stored.update(key for entry in page["data"] for key in _keys_of(entry["item"]))

    def person_asked(self, *, aside: bool) -> None:
        if not self.turn_id:
            self._turn_is_coming, self._is_aside = True, aside
        if not aside:
            self._broker.report("typed")

    def person_was_answered(self, reply: Json) -> None:
        if "error" in reply and not self.turn_id:
            self._turn_is_coming = self._is_aside = False
            self._settle_if_over()

    async def seen(self, turn_id: str) -> None:
        """Wait for the news of a turn's start, which its first hook may overtake."""
        with suppress(TimeoutError):  # A review's inner turn is never announced.
            async with asyncio.timeout(_NEWS_COMES_WITHIN):
                await self._changed.until(lambda: turn_id in self._turns_seen)
        self._turns_seen.add(turn_id)

    def event(self, method: str, params: Json) -> None:
        """A notification about the thread or one of its subagents."""
        is_own = params["threadId"] == self.thread_id
        if method == "thread/status/changed":
            self._status_changed(params["threadId"], params["status"])
        elif method == "item/started":
            self._item_started(params["item"], is_own=is_own)
        elif method == "item/commandExecution/terminalInteraction":
            self._broker.report("used_tool", read_only=False)
        elif method == "item/completed":
            self._item_completed(params["item"], is_own=is_own)
        elif method == "turn/started" and is_own:
            self._turn_started(params["turn"]["id"])
        elif method == "turn/completed" and is_own:
            self._turn_completed(params["turn"])
        elif method in ("thread/goal/updated", "thread/goal/cleared") and is_own:
            self._has_goal = params.get("goal", {}).get("status") == "active"

    async def show(self, how: str, items: list[Json]) -> str:
        if not (self.running if how == "steer" else self.is_idle):
            return "not-now"
        if known := [item["key"] for item in items if item["key"] in self._stored]:
            self._broker.report("stored", keys=known)
        have = self._stored | self._sent.keys() | {item["key"] for item in self.for_next_gap}
        if not (items := [item for item in items if item["key"] not in have]):
            return "taken"
        if how == "quietly":
            await self._append(items)
        elif how == "wake" or not self.turn_id:
            await self._start_turn(items)
            return "started"
        else:
            # Sent now, it could follow the final answer, and get an answer that replaced that.
            self.for_next_gap += items
            self._on_change()
            if self._tools_at_work:
                await self.fill_gap()
        return "taken"

    async def fill_gap(self) -> None:
        """Steer the held items in. If that fails, the broker takes them back as the run settles."""
        if not (items := self.for_next_gap):
            return
        self.for_next_gap = []
        self._on_change()
        with suppress(Refused):
            await self._send("turn/steer", items, expectedTurnId=self.turn_id)

    async def abort(self) -> None:
        if self.turn_id:
            await self._server.call("turn/interrupt", threadId=self.thread_id, turnId=self.turn_id)
        elif self._outcome:
            self._settle(self._outcome | {"status": "stopped"})

    async def _start_turn(self, items: list[Json]) -> None:
        self._turn_is_coming = True
        try:
            await self._send("turn/start", items)
        except Refused:
            self._turn_is_coming = False
            self._sent.clear()
            raise

    async def _send(self, method: str, items: list[Json], **params: object) -> None:
        keys = [item["key"] for item in items]
        self._sent.update(zip(keys, items, strict=True))
        await self._server.call(
            method,
            threadId=self.thread_id,
            clientUserMessageId=_OURS + "\n".join(keys),
            input=[{"type": "text", "text": "\n\n".join(item["text"] for item in items)}],
            **params,
        )

    async def _append(self, items: list[Json]) -> None:
        content = [{"type": "input_text", "text": item["text"]} for item in items]
        message = {"type": "message", "role": "user", "content": content}
        await self._server.call("thread/inject_items", threadId=self.thread_id, items=[message])
        self._note_stored([item["key"] for item in items])
        for item in items:  # The screen does not show what is injected.
            self._notify("\n".join([item["headline"], *item["preview"].splitlines()[:3]]))

    def _note_stored(self, keys: list[str]) -> None:
        self._stored.update(keys)
        self._broker.report("stored", keys=keys)

    def _status_changed(self, thread_id: str, status: Json) -> None:
        was_needed = any(self._flags.values())
        self._flags.pop(thread_id, None)
        if status["type"] == "active":
            self._flags[thread_id] = status["activeFlags"]
        if any(self._flags.values()) != was_needed:
            self._broker.report("needs_person", needed=not was_needed)
        self._settle_if_over()

    def _item_started(self, item: Json, *, is_own: bool) -> None:
        if item["type"] not in _TOOLS:
            return
        if item["type"] in _WRITING and item.get("server") != "mailbus":
            self._broker.report("used_tool", read_only=False)
        if is_own:
            self._tools_at_work.add(item["id"])
            self._said_last = False

    def _item_completed(self, item: Json, *, is_own: bool) -> None:
        self._tools_at_work.discard(item["id"])
        if item["type"] == "fileChange" and item["status"] == "completed":
            for change in item["changes"]:
                self._broker.report(
                    "edited", path=change["kind"].get("move_path") or change["path"]
                )
        elif item["type"] in ("agentMessage", "plan") and is_own:
            self._said, self._said_last = item["text"], True
        elif keys := _keys_of(item):
            self._note_stored(keys)
            if self._said_last:  # These missed their gap, and must not cost the run its answer.
                self._answers.append(self._said)
                self._said, self._said_last = "", False

    def _turn_started(self, turn_id: str) -> None:
        self.turn_id, self._turn_is_coming, self._outcome = turn_id, False, None
        if self._goal_timer:
            self._goal_timer.cancel()
            self._goal_timer = None
        if not self.running and not self._is_aside:
            self.running = True
            self._broker.report("started")
        self._turns_seen.add(turn_id)
        self._changed.fire()

    def _turn_completed(self, turn: Json) -> None:
        self.turn_id, self._is_aside = None, False
        self._tools_at_work.clear()
        if not self.running:
            return
        error = (turn["error"] or {}).get("message", "")
        status = _STATUSES.get(turn["status"], "failed")
        lost = [k for k, item in self._sent.items() if item["as_prompt"] and k not in self._stored]
        if lost and status != "stopped" and not self._said:
            self._note_stored(lost)
            status, error = "failed", error or "One of Codex's hooks blocked the task."
        last = self._said if self._said_last or status != "done" else ""
        text = "\n\n".join(filter(None, [*self._answers, last]))
        self._outcome = {"status": status, "text": text, "error": error}
        if status != "done":
            self._settle(self._outcome)
        elif self._has_goal:
            loop = asyncio.get_running_loop()
            self._goal_timer = loop.call_later(_NEWS_COMES_WITHIN, self._goal_rests)
        else:
            self._settle_if_over()

    def _goal_rests(self) -> None:
        self._goal_timer = None
        self._settle_if_over()

    def _settle_if_over(self) -> None:
        subagents = self._flags.keys() - {self.thread_id}
        if self._outcome and not (subagents or self._goal_timer or self._turn_is_coming):
            self._settle(self._outcome)

    def _settle(self, outcome: Json) -> None:
        self.running, self._outcome = False, None
        self._answers, self._said, self._said_last = [], "", False
        self.for_next_gap, self._sent = [], {}
        self._broker.report("settled", **outcome)
        self._on_change()


def _keys_of(item: Json) -> list[str]:
    client_id: str = item.get("clientId") or ""
    return client_id.removeprefix(_OURS).split("\n") if client_id.startswith(_OURS) else []
