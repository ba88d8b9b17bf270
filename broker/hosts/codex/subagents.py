"""Which thread each of Codex's own subagents works for. Only the parent's items say so."""

from broker.hosts.codex.app_server import Json

_STARTING = {"type": "active"}


class Subagents:
    def __init__(self) -> None:
        self._roots: dict[str, str] = {}
        self._statuses: dict[str, Json] = {}

    def root_of(self, thread_id: str) -> str:
        return self._roots.get(thread_id, thread_id)

    def follow(self, method: str, params: Json) -> list[tuple[str, Json]]:
        """The notification, after one for the status of each subagent that it makes known."""
        thread_id, item = params["threadId"], params.get("item") or {}
        if method == "thread/status/changed":
            if params["status"]["type"] == "idle" and thread_id not in self._statuses:
                return []  # A new thread is idle for a moment before its first turn.
            self._statuses[thread_id] = params["status"]
        children = []
        if item.get("tool") == "spawnAgent":
            children = item["receiverThreadIds"]
        elif item.get("type") == "subAgentActivity" and item["kind"] == "started":
            children = [item["agentThreadId"]]
        self._roots |= dict.fromkeys(children, self.root_of(thread_id))
        news = [{"threadId": one, "status": self._statuses.get(one, _STARTING)} for one in children]
        return [*(("thread/status/changed", one) for one in news), (method, params)]
