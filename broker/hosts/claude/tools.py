"""An agent's tool restrictions, in Claude Code's names."""

import re
from collections.abc import Sequence
from fnmatch import filter as matching
from fnmatch import fnmatchcase
from typing import Any

from broker.hosts.base import MAIL_TOOLS, PARENTS_TOOLS
from broker.hosts.claude import plugin
from mailbus.errors import Refused, suggest

_BUILT_IN = (  # noqa: SIM905
    "Agent Artifact AskUserQuestion Bash CronCreate CronDelete CronList Edit EnterPlanMode "
    "EnterWorktree ExitPlanMode ExitWorktree Glob Grep LSP ListAgents ListMcpResourcesTool Monitor "
    "NotebookEdit PowerShell PushNotification Read ReadMcpResourceTool RemoteTrigger "
    "ReportFindings ScheduleWakeup SendMessage Skill TaskCreate TaskGet TaskList TaskStop "
    "TaskUpdate TodoWrite ToolSearch WebFetch WebSearch Workflow Write"
).split()
_RETIRED = ("BashOutput", "NotebookRead", "TaskOutput", "TodoRead")  # Older files name them.
_LOADER = "ToolSearch"  # It only loads tools that the agent has.
_OURS = [*MAIL_TOOLS, *PARENTS_TOOLS]
# By each name in lower case. Other hosts' names and Claude Code's former ones are here too.
_MEANINGS = {
    **{name.lower(): name for name in (*_BUILT_IN, *_RETIRED)},
    **{name: f"mcp__{plugin.NAME}__{name}" for name in _OURS},
    **dict.fromkeys(("find", "ls"), "Glob"),
    **dict.fromkeys(("multiedit", "apply_patch"), "Edit"),
    **dict.fromkeys(("killshell", "killbash"), "TaskStop"),
    "slashcommand": "Skill",
    "task": "Agent",
    "shell": "Bash",
    "web_search": "WebSearch",
}
# These could make one allowed command into two, or send its output to a file.
_SHELL_SYNTAX = re.compile(r"[;&|<>`$()\n\r]")


def translate(names: Sequence[str], *, allowing: bool) -> tuple[str, ...]:
    """Claude Code ignores an unknown name in silence, so each is checked here."""
    return tuple(dict.fromkeys(one for name in names for one in _meanings(name, allowing)))


def built_in(rules: Sequence[str]) -> list[str]:
    names = [name for name, _ in map(_split, rules) if name in _BUILT_IN]
    # A session with no built-in tool takes none from a plugin either.
    return list(dict.fromkeys(names or ([_LOADER] if rules else [])))


def offers(rules: Sequence[str], tool: str) -> bool:
    """Whether an agent with only these tools has this one."""
    return any(_is_named(_split(rule)[0], tool) for rule in rules)


def check_call(rules: Sequence[str], tool: str, given: dict[str, Any]) -> None:
    """Refuse a call that an agent with only these tools may not make. Nothing is granted here."""
    limits = [uses for name, uses in map(_split, rules) if _is_named(name, tool)]
    if tool != _LOADER and not any(uses is None or _LIMITS[tool](uses, given) for uses in limits):
        raise Refused(
            f"This agent has only: {', '.join(rules) or 'no tools'}. "
            "A limited Bash takes one plain command, with none of ; & | < > ` $ ( )."
        )


def _meanings(rule: str, allowing: bool) -> list[str]:
    typed, uses = _split(rule)
    if uses is not None and not rule.endswith(")"):
        raise Refused(f"the bracket in {rule!r:.80} never closes.")
    if typed.startswith("mcp__"):
        names = [typed]  # Only a running session knows its servers' tools.
    elif not (names := [_MEANINGS[one] for one in matching(_MEANINGS, typed.lower())]):
        raise Refused(f"Claude Code has no tool {typed!r:.80}.{suggest(typed, _BUILT_IN + _OURS)}")
    if uses is None or uses == "*":
        return names
    if allowing and not set(names) <= _LIMITS.keys():
        raise Refused(f"only Bash and Agent can be limited to some uses, as {rule!r:.80} asks.")
    each = re.split(r"\s*,\s*", uses) if names == ["Agent"] else [uses]
    return [f"{name}({use})" for name in names for use in each]


def _split(rule: str) -> tuple[str, str | None]:
    name, bracket, uses = rule.partition("(")
    return name, uses.removesuffix(")").strip() if bracket else None


def _is_named(name: str, tool: str) -> bool:
    is_server = name.startswith("mcp__") and name.count("__") == 1
    return fnmatchcase(tool, f"{name}__*" if is_server else name)


def _is_command(pattern: str, given: dict[str, Any]) -> bool:
    command = str(given.get("command", "")).strip()
    stem = re.sub(r"[: ]\*$", "", pattern)
    expression = ".*".join(map(re.escape, stem.split("*"))) + ("" if stem == pattern else "( .*)?")
    return command == stem or bool(
        re.fullmatch(expression, command) and not _SHELL_SYNTAX.search(command)
    )


def _is_agent(name: str, given: dict[str, Any]) -> bool:
    return name == (given.get("subagent_type") or "general-purpose")


_LIMITS = {"Bash": _is_command, "Agent": _is_agent}
