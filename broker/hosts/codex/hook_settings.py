"""Our hooks as settings of one thread, so that Codex's command line and files need none."""

import json
from hashlib import sha256

from broker.hosts.codex import program
from broker.hosts.codex.app_server import AppServer, Json

TURNED_OFF = (
    "Codex's settings turn hooks off (features.hooks, or allow_managed_hooks_only), and the fence "
    "and tool restrictions need them. Turn them on, or ask whoever manages this Codex."
)
NOT_TAKEN = (
    "This Codex does not run mailbus's hooks, which the fence and tool restrictions need. "
    "Upgrade mailbus."
)

_EVENTS = {"UserPromptSubmit": "user_prompt_submit", "PreToolUse": "pre_tool_use"}
_FOR_A_BUDGET = {"PreModelRequest": "pre_model_request"}
_SECONDS = 30 * 86400  # No timeout may declare the post-edit command done.


async def read(server: AppServer, cwd: str, *, has_budget: bool = False) -> tuple[Json, Json]:
    """Codex's settings for a folder, and what adds our hooks to a thread: nothing if hooks are off.

    A thread's settings replace those of the command line, so the hooks from there are repeated.
    """
    settings = await server.call("config/read", cwd=cwd, includeLayers=True)
    required = (await server.call("configRequirements/read"))["requirements"] or {}
    config = settings["config"]
    features = (config.get("features") or {}) | (required.get("featureRequirements") or {})
    if features.get("hooks") is False or required.get("allowManagedHooksOnly"):
        return config, {}
    layers = {layer["name"]["type"]: layer["config"] for layer in settings["layers"]}
    events = _EVENTS | (_FOR_A_BUDGET if has_budget else {})
    return config, {"hooks": _with_ours(layers.get("sessionFlags", {}).get("hooks", {}), events)}


async def are_taken(server: AppServer, thread_id: str) -> bool:
    """Whether an open thread really runs them. Codex skips an untrusted hook in silence."""
    listed = await server.call("hooks/list", threadId=thread_id)
    ours = [hook for entry in listed["data"] for hook in entry["hooks"] if is_ours(hook)]
    are_trusted = all(one["enabled"] and one["trustStatus"] == "trusted" for one in ours)
    return are_trusted and len(ours) >= len(_EVENTS)


def is_ours(hook: Json) -> bool:
    command: str = hook.get("command", "")
    return command.startswith(program.HOOK)


def _with_ours(users: Json, events: dict[str, str]) -> Json:
    hooks = users | {"state": dict(users.get("state", {}))}
    for event, label in events.items():
        hook = {"type": "command", "command": f"{program.HOOK} {event}", "async": False}
        blocks = {"onFailure": "block"} if event in _EVENTS else {}  # No other event takes it.
        group = {"hooks": [hook | {"timeout": _SECONDS} | blocks]}
        before = users.get(event, [])
        hooks[event] = [*before, group]
        key = f"/<session-flags>/config.toml:{label}:{len(before)}:0"
        hooks["state"][key] = {"enabled": True, "trusted_hash": _hash(label, group)}
    return hooks


def _hash(label: str, group: Json) -> str:
    """How Codex identifies a hook that it trusts. It keeps these in its users' config.toml too."""
    identity = {"event_name": label, **group}
    text = json.dumps(identity, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    return f"sha256:{sha256(text.encode()).hexdigest()}"
