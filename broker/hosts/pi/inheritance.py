"""How a Pi delegate starts: its own extensions, and what it takes from a Pi parent's start."""

import json
import os
import re
from dataclasses import replace
from typing import Any, NamedTuple

from broker.agents.agent import Agent
from broker.caller import Caller
from broker.hosts.pi import program
from mailbus.errors import Refused

# pi-subagents' keys: the only extensions that an agent has, and some that it has as well.
KEYS = ("extensions", "subagentOnlyExtensions")
_KEY_VARIABLE = "MAILBUS_PI_KEY"  # key.ts reads it.
_IS_NO_PATH = re.compile(r"(npm|git|github|https?|ssh|builtin|file):")
_HAS_A_SECRET = re.compile(r"https?://[^/]*@|://[^/]*:[^/]*@")


class Start(NamedTuple):
    """How to start a Pi that has the caller's models and tools."""

    command: list[str]
    env: dict[str, str]
    is_like_caller: bool  # If not, only a probe can tell what it has.


def start_for(caller: Caller, model: str | None, keys: dict[str, Any]) -> Start:
    """`keys` are an agent's, with its extensions placed."""
    is_pi = caller.host == "pi"
    own, sources = (caller.facts["program"], _extension_sources(caller)) if is_pi else ([], [])
    # An upgrade of Node or Pi may have removed what the parent was started from.
    pi = own if own and all(map(os.path.exists, own)) else [caller.require("pi", program.MISSING)]
    loaded = [] if "extensions" in keys else list(filter(_can_be_passed_on, sources))
    is_like_caller, env = pi == own and loaded == sources and not keys, {}
    loaded += extensions_in(keys)
    key = caller.facts.get("api_key") if is_pi else None
    if key and (not model or model.startswith(f"{key['provider']}/")):
        loaded.append(program.KEY)
        env[_KEY_VARIABLE] = json.dumps(key)
    flags = ["--no-extensions"] if "extensions" in keys else []
    flags += [word for source in loaded for word in ("--extension", source)]
    return Start([*pi, *flags], env, is_like_caller)


def extensions_in(keys: dict[str, Any]) -> list[str]:
    return [source for key in KEYS for source in keys.get(key) or ()]


def with_extensions_placed(agent: Agent, caller: Caller) -> Agent:
    """A relative path starts at the agent's file."""
    beside = replace(caller, cwd=os.path.dirname(caller.path(agent.path)))
    placed = {}
    for key, value in agent.host_keys.items():
        typed = [] if value is False else value
        if not isinstance(typed, list) or not all(isinstance(one, str) for one in typed):
            raise Refused(f"its {key} must be a list of paths.")
        placed[key] = [_placed(one, beside) for one in typed]
        for source in placed[key]:
            if not _can_be_passed_on(source):
                what = (
                    f"{source!r:.200}, which does not exist" if source[0] == "/" else "a password"
                )
                raise Refused(f"its {key} has {what}.")
    return replace(agent, host_keys=placed)


def _placed(source: str, caller: Caller) -> str:
    return source if _IS_NO_PATH.match(source) else caller.path(source)


def _extension_sources(caller: Caller) -> list[str]:
    """Those that the parent was given with --extension, as a delegate in any folder finds them."""
    at_start = replace(caller, cwd=caller.facts.get("started_in", caller.cwd))
    typed = caller.facts.get("extensions", [])
    sources = [_placed(one, at_start) for one in typed]
    return [source for source in sources if not source.endswith(program.OUR_EXTENSIONS)]


def _can_be_passed_on(source: str) -> bool:
    """A missing file would stop Pi, and a password must not be put on a command line."""
    return os.path.exists(source) if os.path.isabs(source) else not _HAS_A_SECRET.search(source)
