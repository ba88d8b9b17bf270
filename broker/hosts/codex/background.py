"""What goes on around a thread's turns: its subagents, its goal, and commands left running."""

from broker.hosts.codex.app_server import Json
from broker.session.protocol import Work


class Background:
    def __init__(self, thread_id: str) -> None:
        self._thread_id = thread_id
        self._active: set[str] = set()  # Threads, our own included.
        self._commands: dict[str, str] = {}
        self._has_goal = False
        self.repeat_is_coming = False  # Of a return that a code cell dropped.

    @property
    def work(self) -> list[Work]:
        return [
            *(Work(one, "helper") for one in sorted(self._active - {self._thread_id})),
            *(Work(one, "process", command) for one, command in self._commands.items()),
            *([Work("goal", "news")] if self._has_goal else []),
            *([Work("repeat", "news")] if self.repeat_is_coming else []),
        ]

    def follow(self, method: str, params: Json) -> None:
        thread_id, item = params["threadId"], params.get("item") or {}
        if method == "thread/status/changed":
            self._active.discard(thread_id)
            if params["status"]["type"] == "active":
                self._active.add(thread_id)
        elif thread_id != self._thread_id:
            return
        elif method in ("thread/goal/updated", "thread/goal/cleared"):
            self._has_goal = params.get("goal", {}).get("status") == "active"
        elif method == "item/completed":
            self._commands.pop(item["id"], None)
        elif method == "item/started" and item.get("processId"):
            self._commands[item["id"]] = item["command"]
