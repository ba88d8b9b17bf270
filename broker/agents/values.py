"""The values of an agent file's keys, in either format."""

import json
import math
import re
from typing import Any

from mailbus.errors import Refused
from mailbus.tools import read_boolean

MAX_SETTINGS = 64 * 1024
MAX_DEPTH = 32


class Unquoted(str):
    """A bare YAML scalar. It is text to most keys, so that `model: 1.10` stays as written."""


class Malformed(str):
    """The text of a value that is not valid YAML. It will do for a description, but no table."""


def text(fields: dict[str, Any], key: str) -> str | None:
    value = fields.get(key)
    if isinstance(value, list | dict):
        raise Refused(f"{key} must be one piece of text. Put it in quotes.")
    return None if value is None else str(value).strip() or None


def boolean(fields: dict[str, Any], key: str, default: bool) -> bool:
    value = text(fields, key)
    if (meant := default if value is None else read_boolean(value)) is None:
        raise Refused(f"{key} is {value!r:.60}. Use true or false.")
    return meant


def texts(value: Any) -> list[str] | None:
    """A flat list's items as text, or None for any other value."""
    if not isinstance(value, list) or any(isinstance(item, list | dict) for item in value):
        return None
    return ["" if item is None else str(item) for item in value]


def as_json(key: str, value: Any) -> Any:
    """A whole value, with its booleans and numbers, for a host to apply."""
    typed = _typed(key, value)
    if len(json.dumps(typed, ensure_ascii=False)) > MAX_SETTINGS:
        raise Refused(f"{key} is over 64 KiB. Move long scripts into files.")
    return typed


def _typed(key: str, value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _typed(key, item) for name, item in value.items()}
    if isinstance(value, list):
        return [_typed(key, item) for item in value]
    if isinstance(value, Malformed):
        # The text is not shown, since a server's settings hold secrets.
        raise Refused(
            f"{key} is not valid YAML. Indent it evenly with spaces, give each key once, and put"
            " quotes around text that has a colon."
        )
    if isinstance(value, Unquoted):
        is_literal = re.fullmatch(r"true|false|-?(0|[1-9][0-9]{0,17})(\.[0-9]+)?", value.lower())
        return json.loads(value.lower()) if is_literal else str(value)
    # TOML also has dates and infinities, which JSON lacks.
    is_number = isinstance(value, int) or (isinstance(value, float) and math.isfinite(value))
    return value if value is None or is_number else str(value)


def leaves(value: Any) -> list[str]:
    """Every scalar inside a value, as text."""
    if isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return [leaf for item in items for leaf in leaves(item)]
    return [str(value)]
