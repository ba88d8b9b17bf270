"""Which of a Pi's models an agent's `model` means."""

import re

from broker.agents.agent import MODEL_ALIASES, NoSuchAlias
from broker.hosts.pi.catalog import Catalog
from mailbus.errors import Refused, suggest

# As in claude-3-5-sonnet and claude-sonnet-4.5. A longer number is a date.
_VERSION = r"(?:-(\d\d?)(?:[-.](\d\d?))?(?!\d))?"


def chosen(typed: str | None, known: Catalog) -> str | None:
    if not typed or typed in known.usable_models:
        return typed
    if typed.lower() in MODEL_ALIASES:
        return _newest(typed.lower(), known)
    if typed in known.models:
        raise Refused(f"Pi has no credentials for {typed}. Use /login in Pi.")
    same_id = [one for one in known.usable_models if one.endswith(f"/{typed}")]
    hint = suggest(same_id[0] if same_id else typed, same_id or known.usable_models)
    raise Refused(f"Pi has no model {typed!r:.100}. Write it as provider/id.{hint}")


def _newest(alias: str, known: Catalog) -> str:
    """From the provider that this Pi is using, if that has one."""
    family, current = re.compile(rf"claude{_VERSION}-{alias}{_VERSION}"), known.model or ""

    def merit(match: re.Match[str]) -> tuple[object, ...]:
        name = match.string
        provider = name.partition("/")[0]
        return (
            provider == current.partition("/")[0],
            [int(number) for number in match.groups() if number],
            current.startswith(f"{name[: match.start()]}claude"),  # The same region, on Bedrock.
            provider == "anthropic",
            -len(name),  # Not a variant, such as -fast or :batch.
        )

    if found := [match for name in known.usable_models if (match := family.search(name))]:
        return max(found, key=merit).string
    raise NoSuchAlias(f"Pi has no {alias} model that it can use.")
