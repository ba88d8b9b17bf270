"""Claude Code's own keys in an agent file. It passes over a bad value, so each is checked here."""

import os
import re
from glob import escape, glob
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from broker.caller import Caller
from broker.hosts.claude import configuration, plugin
from broker.rpc import typed
from mailbus.errors import Refused, suggest

NAMES = ("permissionMode", "maxTurns", "hooks", "skills", "mcpServers")
MODES = ("plan", "dontAsk", "default", "acceptEdits", "auto", "bypassPermissions")  # Ever looser.

_EVENTS = (  # noqa: SIM905
    "ConfigChange CwdChanged DirectoryAdded Elicitation ElicitationResult FileChanged "
    "InstructionsLoaded Interrupt MessageDisplay Notification PermissionDenied PermissionRequest "
    "PostCompact PostModelSwitch PostToolBatch PostToolUse PostToolUseFailure PreCompact "
    "PreModelSwitch PreSkillShellCommand PreToolUse SessionEnd SessionStart Setup Stop StopFailure "
    "SubagentStart SubagentStop TaskCompleted TaskCreated TeammateIdle UserPromptExpansion "
    "UserPromptSubmit WorktreeCreate WorktreeRemove"
).split()
_NEEDED_BY_TYPE = {"command": "command", "http": "url", "mcp_tool": "tool"}  # Or else a prompt.
_SKILL_NAME = re.compile(r"(?:(\w[\w.-]*):)?(\w[\w.-]*)")


class _Hook(Struct):
    type: Literal["command", "http", "mcp_tool", "prompt", "agent"]
    command: str = ""
    url: str = ""
    tool: str = ""
    prompt: str = ""
    args: list[str] = []
    timeout: Annotated[float, Meta(gt=0)] = 1
    once: bool = False
    is_async: bool = field(name="async", default=False)
    condition: str = field(name="if", default="")


class _Hooks(Struct):
    hooks: list[_Hook]
    matcher: str = ""


class _Server(Struct):
    type: Literal["stdio", "http", "streamable-http", "sse", "ws"] = "stdio"
    command: str = ""
    url: str = ""
    args: list[str] = []
    env: dict[str, str] = {}
    headers: dict[str, str] = {}


class _Keys(Struct, rename="camel"):
    permission_mode: str = "default"
    max_turns: Annotated[int, Meta(gt=0)] = 1
    hooks: dict[str, list[_Hooks]] = {}
    skills: list[str] = []
    mcp_servers: list[str | dict[str, _Server]] | dict[str, _Server] = {}


def review(keys: dict[str, Any], caller: Caller) -> None:
    given = typed.convert(keys, _Keys, "its header")
    if (wanted := mode(keys)) and wanted not in MODES:
        raise Refused(f"there is no permissionMode {wanted!r:.40}.{suggest(wanted, MODES)}")
    for event, groups in given.hooks.items():
        if event not in _EVENTS:
            raise Refused(f"hooks has no event {event!r:.40}.{suggest(event, _EVENTS)}")
        for hook in (hook for group in groups for hook in group.hooks):
            if not getattr(hook, needed := _NEEDED_BY_TYPE.get(hook.type, "prompt")):
                raise Refused(f"one of its {event} hooks has no {needed}. Give it one.")
    for name in given.skills:
        _skill_file(name, caller)
    for name, server in servers(keys).items():
        needed = "command" if server.get("type", "stdio") == "stdio" else "url"
        if not server.get(needed):
            raise Refused(f"{name!r:.60} in mcpServers has no {needed}. Give it one, or a type.")
        if name == plugin.NAME:
            raise Refused(f"{name} in mcpServers would pass for mailbus's own tools. Rename it.")
    for name in (one for one in given.mcp_servers if isinstance(one, str)):
        if not has_server(name, keys, caller):
            raise Refused(
                f"mcpServers names {name!r:.60}, which Claude Code does not have. Add it."
            )


def mode(keys: dict[str, Any]) -> str | None:
    wanted: str | None = keys.get("permissionMode")
    return "default" if wanted == "manual" else wanted


def servers(keys: dict[str, Any]) -> dict[str, Any]:
    """Those that the file defines. One that it only names is the user's, and starts anyway."""
    given = keys.get("mcpServers", [])
    tables = [one for one in (given if isinstance(given, list) else [given]) if type(one) is dict]
    return {name: server for table in tables for name, server in table.items()}


def has_server(name: str, keys: dict[str, Any], caller: Caller) -> bool:
    """Also true for the kinds of server that only a running session can list."""

    def as_in_a_tool(server: str) -> str:
        return re.sub(r"[^\w*-]", "_", server)

    unlisted = rf"(plugin_|claude_ai_|.*\*).*|ide|claude-in-chrome|computer-use|{plugin.NAME}"
    known = map(as_in_a_tool, (*servers(keys), *configuration.servers(caller)))
    return bool(re.fullmatch(unlisted, as_in_a_tool(name))) or as_in_a_tool(name) in known


def runs_programs(keys: dict[str, Any]) -> bool:
    """Hooks and servers run outside every permission and sandbox."""
    return bool(keys.get("hooks") or servers(keys))


def preloaded_skills(keys: dict[str, Any], caller: Caller) -> list[str]:
    """Each skill's text, for the system prompt."""
    paths = [_skill_file(name, caller) for name in keys.get("skills", [])]
    return [
        f"A skill, from {path}:\n\n{Path(path).read_text('utf-8', 'replace')}" for path in paths
    ]


def _skill_file(name: str, caller: Caller) -> str:
    places = []
    if match := _SKILL_NAME.fullmatch(name):
        own, (its_plugin, skill) = configuration.folder(caller), match.groups()
        of_plugin = glob(f"{escape(own)}/plugins/cache/*/{its_plugin}/*") if its_plugin else []
        above = [f"{one}/.claude" for one in (caller.cwd, *Path(caller.cwd).parents)]
        roots = sorted(of_plugin, key=os.path.getmtime)[-1:] if its_plugin else [own, *above]
        forms = (f"skills/{skill}/SKILL.md", f"commands/{skill}.md")
        places = [f"{root}/{form}" for form in forms for root in roots]
    if found := next(
        (one for one in places if os.path.isfile(one) and os.access(one, os.R_OK)), ""
    ):
        return found
    raise Refused(f"skills names {name!r:.60}, which is in none of Claude Code's skills folders.")
