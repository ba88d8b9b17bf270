"""Agents' tools and thinking levels in Codex's terms, and how a restriction is applied."""

from collections.abc import Iterable
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any

from broker.delegation.model import Delegation
from broker.hosts.base import MAIL_TOOLS, PARENTS_TOOLS
from mailbus.errors import Refused, suggest

if TYPE_CHECKING:
    from broker.agents.agent import Agent

LEVELS = ("none", "minimal", "low", "medium", "high", "xhigh", "max", "ultra", "persistent")

# Each of Codex's tools, with the other names that agent files and Codex's own hooks have for it.
_NAMES = {
    "shell": ("bash", "exec_command", "write_stdin", "shell_command"),
    "apply_patch": ("edit", "write", "multiedit", "notebookedit"),
    "web_search": ("websearch", "webfetch"),
    "view_image": (),
    "image_generation": (),
    "update_plan": ("todowrite",),
    "request_user_input": ("askuserquestion", "request_user_input_async"),
    "spawn_agent": ("task", "agent"),
    **dict.fromkeys(MAIL_TOOLS, ()),
    # A delegate never has these.
    **dict.fromkeys(PARENTS_TOOLS, ()),
}
_MEANINGS = {name: tool for tool, others in _NAMES.items() for name in (tool, *others)}
_SUBAGENT_NAMESPACES = ("multi_agent_v1", "collaboration")
_READING = ("read", "grep", "glob", "find", "ls")  # Codex does all of these in its shell.

# The hook denies any tool. These also take one from the model's sight, or have no hook.
_OFF: dict[str, dict[str, Any]] = {
    "shell": {"features.shell_tool": False},
    "view_image": {"features.view_image": False},
    "web_search": {"web_search": "disabled"},
    "image_generation": {"features.image_generation": False},
    "spawn_agent": {"features.multi_agent": False, "agents.enabled": False},
    "update_plan": {"tools.update_plan.enabled": False},
    "request_user_input": {"tools.experimental_request_user_input.enabled": False},
    "create_goal": {"features.goals": False},
}


def translated(agent: "Agent") -> "Agent":
    thinking = "none" if agent.thinking == "off" else agent.thinking
    if thinking and thinking not in LEVELS:
        raise Refused(f"Codex has no thinking level {thinking!r:.40}.{suggest(thinking, LEVELS)}")
    only = None if agent.tools is None else _tools(agent.tools)
    without = _tools(agent.exclude_tools or ())
    has_shell = (only is None or "shell" in only) and "shell" not in without
    if has_shell and (name := _reader_in(agent.exclude_tools)):
        raise Refused(f"Codex can do what {name} does in its shell. Exclude bash as well.")
    if not has_shell and (name := _reader_in(agent.tools)):
        raise Refused(f"Codex has no {name} but its shell. Allow bash, or choose another host.")
    return replace(agent, thinking=thinking, tools=only, exclude_tools=without or None)


def servers_in(agent: "Agent") -> set[str]:
    """The MCP servers that a translated agent's restrictions name."""
    names = (*(agent.tools or ()), *(agent.exclude_tools or ()))
    return {name.split("__")[1] for name in names if name.startswith("mcp__")}


def allows(delegation: Delegation, called: str) -> bool:
    is_for_subagents = called.startswith(_SUBAGENT_NAMESPACES)
    tool = "spawn_agent" if is_for_subagents else _MEANINGS.get(called.lower(), plain(called))

    def is_in(names: Iterable[str]) -> bool:
        return any(fnmatchcase(tool, name) for name in names)

    is_listed = delegation.tools is None or is_in(delegation.tools)
    return is_listed and not is_in(delegation.exclude_tools or ())


def switches(delegation: Delegation) -> dict[str, Any]:
    return {
        k: v for tool, off in _OFF.items() if not allows(delegation, tool) for k, v in off.items()
    }


def plain(name: str) -> str:
    """An MCP server's or tool's name as Codex writes it."""
    return name.replace("-", "_")


def _tools(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(tool for name in names for tool in _meanings(name)))


def _meanings(name: str) -> list[str]:
    if "(" in name:
        raise Refused(f"Codex cannot limit a tool to some uses, as {name!r:.80} asks.")
    if name.lower() in _READING:
        return []
    if name.startswith("mcp__") and not name.startswith("mcp__mailbus__"):
        return [plain(name if name.count("__") > 1 else f"{name}__*")]
    pattern = name.lower().removeprefix("mcp__mailbus__")
    if found := [tool for known, tool in _MEANINGS.items() if fnmatchcase(known, pattern)]:
        return found
    raise Refused(f"Codex has no tool {name!r:.80}.{suggest(name, _NAMES)}")


def _reader_in(names: Iterable[str] | None) -> str | None:
    return next((name for name in names or () if name.lower() in _READING), None)
