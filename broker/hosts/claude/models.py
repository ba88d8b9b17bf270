"""Claude Code's names for models and thinking levels."""

import difflib

from broker.caller import Caller
from broker.hosts.claude import configuration
from mailbus.errors import Refused, suggest

OFF = "off"  # Not an effort level: a variable turns thinking off.

_LEVELS = (OFF, "low", "medium", "high", "xhigh", "max")
_OTHER_HOSTS_LEVELS = {"none": OFF, "minimal": "low"}
_ALIASES = ("default", "best", "fable", "opus", "opusplan", "sonnet", "haiku")
_CLOUDS = ("BEDROCK", "VERTEX", "FOUNDRY", "MANTLE", "ANTHROPIC_AWS", "ANTHROPIC_GOOGLE_CLOUD")


def level(typed: str) -> str:
    if (meant := _OTHER_HOSTS_LEVELS.get(typed, typed)) not in _LEVELS:
        raise Refused(f"Claude Code has no thinking level {typed!r:.40}.{suggest(typed, _LEVELS)}")
    return meant


def model(typed: str, caller: Caller) -> str:
    """Claude Code cannot list its models, so this catches only what cannot be one."""
    alias = typed.lower().removesuffix("[1m]")
    if alias in _ALIASES:
        return typed.lower()
    env = configuration.environment(caller)
    has_own_names = uses_a_cloud(env) or env.get("ANTHROPIC_BASE_URL")
    if has_own_names and not difflib.get_close_matches(alias, _ALIASES, cutoff=0.75):
        return typed
    if (name := typed.removeprefix("anthropic/")).startswith("claude-"):
        return name
    raise Refused(f"Claude Code has no model {typed!r:.100}.{suggest(typed, _ALIASES)}")


def uses_a_cloud(env: dict[str, str]) -> bool:
    return any(configuration.is_on(env.get(f"CLAUDE_CODE_USE_{cloud}")) for cloud in _CLOUDS)
