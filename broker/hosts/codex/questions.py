"""What Codex asks of a person, in words that can be read away from its screen."""

from broker.hosts.codex.app_server import AppServer, Json

_APPROVALS = {
    "item/commandExecution/requestApproval": "May it run this command?",
    "item/fileChange/requestApproval": "May it change these files?",
    "item/permissions/requestApproval": "May it have these permissions?",
}


class Questions:
    def __init__(self) -> None:
        self._paths: dict[str, list[str]] = {}  # Of each patch. The request to apply it has none.

    def follow(self, method: str, params: Json) -> None:
        item = params.get("item") or {}
        if method == "item/started" and item["type"] == "fileChange":
            self._paths[item["id"]] = [change["path"] for change in item["changes"]]
        elif method == "item/completed":
            self._paths.pop(item["id"], None)

    def in_request(self, method: str, params: Json) -> str | None:
        """None for a request of the app-server's that a program answers."""
        if method == "item/tool/requestUserInput":
            return "\n".join(one["question"] for one in params["questions"])
        if method == "mcpServer/elicitation/request":
            return f"{params['serverName']}: {params.get('message') or params.get('description')}"
        if method not in _APPROVALS:
            return None
        wanted = {name: one for name, one in (params.get("permissions") or {}).items() if one}
        details = (params.get("command"), *self._paths.get(params["itemId"], ()), wanted)
        return "\n".join(
            map(str, filter(None, (_APPROVALS[method], *details, params.get("reason"))))
        )


def in_passing(method: str, params: Json) -> str:
    """What the model asks without waiting for the answer, which only a screen would show."""
    asked = params["item"].get("questions") if method == "item/completed" else None
    return "\n".join(one["title"] for one in asked or ())


async def on_hooks(server: AppServer, cwd: str) -> str:
    """The screen has new hooks reviewed before it starts. The app-server would just skip them."""
    listed = await server.call("hooks/list", cwds=[cwd])
    unreviewed = [
        f"{hook['sourcePath']}: {hook.get('command') or hook['eventName']}"
        for entry in listed["data"]
        for hook in entry["hooks"]
        if hook["enabled"] and hook["trustStatus"] in ("untrusted", "modified")
    ]
    return "\n".join(["Do you trust these hooks?", *unreviewed]) if unreviewed else ""
