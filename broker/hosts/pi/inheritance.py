"""What a Pi delegate takes over from a Pi parent's command line."""

import json
import os
import re
from dataclasses import replace
from typing import NamedTuple

from broker.caller import Caller
from broker.hosts.pi import program

_KEY_VARIABLE = "MAILBUS_PI_KEY"  # key.ts reads it.
_IS_NO_PATH = re.compile(r"(npm|git|github|https?|ssh|builtin|file):")
_HAS_A_SECRET = re.compile(r"https?://[^/]*@|://[^/]*:[^/]*@")


class Start(NamedTuple):
    """How to start a Pi that has the caller's models and tools."""

    command: list[str]
    env: dict[str, str]
    is_like_caller: bool  # If not, only a probe can tell what it has.


def start_for(caller: Caller, model: str | None) -> Start:
    if caller.host != "pi":
        return Start([caller.require("pi", program.MISSING)], {}, False)
    own, sources = caller.facts["program"], _extension_sources(caller)
    # An upgrade of Node or Pi may have removed what the parent was started from.
    pi = own if all(map(os.path.exists, own)) else [caller.require("pi", program.MISSING)]
    loaded = list(filter(_can_be_passed_on, sources))
    is_like_caller, env = pi == own and loaded == sources, {}
    key = caller.facts.get("api_key")
    if key and (not model or model.startswith(f"{key['provider']}/")):
        loaded.append(program.KEY)
        env[_KEY_VARIABLE] = json.dumps(key)
    flags = [word for source in loaded for word in ("--extension", source)]
    return Start([*pi, *flags], env, is_like_caller)


def _extension_sources(caller: Caller) -> list[str]:
    """Those that the parent was given with --extension, as a delegate in any folder finds them."""
    at_start = replace(caller, cwd=caller.facts.get("started_in", caller.cwd))
    typed = caller.facts.get("extensions", [])
    sources = [one if _IS_NO_PATH.match(one) else at_start.path(one) for one in typed]
    return [source for source in sources if not source.endswith(program.OUR_EXTENSIONS)]


def _can_be_passed_on(source: str) -> bool:
    """A missing file would stop Pi, and a password must not be put on a command line."""
    return os.path.exists(source) if os.path.isabs(source) else not _HAS_A_SECRET.search(source)
