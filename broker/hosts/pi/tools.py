"""An agent's tool restrictions, in Pi's names."""

import re
from collections.abc import Collection
from dataclasses import replace
from fnmatch import filter as matching

from broker.agents.agent import Agent
from broker.hosts import tool_names
from broker.hosts.base import MAIL_TOOLS, PARENTS_TOOLS
from mailbus.errors import Refused, suggest

READING = ("read", "grep", "find", "ls")
BUILT_IN = (*READING, "bash", "edit", "write")
OURS = (*MAIL_TOOLS, *PARENTS_TOOLS)
_OTHER_HOSTS_NAMES = {"glob": "find", "multiedit": "edit", "applypatch": "edit", "shell": "bash"}


def plain(name: str) -> str:
    """Hosts write one tool as `WebFetch` and as `web_fetch`. tools.ts compares in the same way."""
    return re.sub("[-_]", "", name.lower())


def translated(agent: Agent, tools: Collection[str] | None) -> Agent:
    """Pi ignores an unknown tool in silence, so each is checked here.

    Until Pi's `tools` are known, any other name is kept, since it may be an extension's.
    """
    known = list(dict.fromkeys([*(tools or ()), *BUILT_IN, *OURS]))
    by_plain_name = {plain(name): name for name in known} | _OTHER_HOSTS_NAMES

    def meanings(rule: str) -> list[str]:
        name, bracket, _ = rule.removeprefix("mcp__mailbus__").partition("(")
        same = by_plain_name.get(plain(name))
        found = matching(known, pattern_for(name)) or ([same] if same else [])
        if bracket and (found or not tool_names.is_real(name)):
            raise Refused(f"Pi cannot limit a tool to some uses, as {rule!r:.80} asks.")
        if tools is None and ("*" in name or not found):
            return [rule]
        if not found and not tool_names.is_real(name):
            raise Refused(f"Pi has no tool {rule!r:.80}.{suggest(name, known)}")
        return found

    allowed = {rule: meanings(rule) for rule in agent.tools or ()}
    only = [name for names in allowed.values() for name in names]
    # An excluded tool that Pi lacks may yet come, as an MCP server's do once it has connected.
    without = [
        name for rule in agent.exclude_tools or () for name in meanings(rule) or [pattern_for(rule)]
    ]
    lacking = [rule for rule, names in allowed.items() if not names]
    return replace(
        agent,
        tools=None if agent.tools is None else tuple(dict.fromkeys(only)),
        exclude_tools=tuple(dict.fromkeys(without)) or None,
        notices=(*agent.notices, *tool_names.left_out("Pi", lacking)),
    )


def pattern_for(rule: str) -> str:
    """The whole tool that a rule is about, or all the tools of the MCP server that it names."""
    name = rule.partition("(")[0]
    return f"{name}__*" if name.startswith("mcp__") and name.count("__") == 1 else name
