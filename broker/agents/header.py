"""An agent file's header, read as its author meant it even where it is not valid YAML."""

import re
import textwrap
from collections.abc import Iterator
from typing import Any

import yaml
from frontmatter.default_handlers import YAMLHandler

from mailbus.errors import Refused

MAX_HEADER = 64 * 1024

# Every spelling that we accept, in lower case with no separators.
_KEYS = {
    **{key: key for key in ("description", "model", "thinking", "host", "command", "tools")},
    "autoexit": "auto-exit",
    **dict.fromkeys(("thinkinglevel", "effort"), "thinking"),
    **dict.fromkeys(("tool", "allowedtools", "allowtools", "includetools"), "tools"),
    **dict.fromkeys(
        ("excludetools", "excludetool", "excludedtools", "disallowedtools", "denytools"),
        "exclude-tools",
    ),
}
_RESTRICTIONS = ("tools", "exclude-tools")
_KEY_LINE = re.compile(r"""["']?([^\W\d][\w -]*?)["']?\s*[:\uff1a](.*)""")
_ANY_KEY = re.compile(r"""^[\s"'-]*([^\W\d][\w -]*?)["']?\s*[:=\uff1a]""")


def split(text: str) -> tuple[dict[str, Any], str]:
    """The keys that we know, with every scalar as text, and the body."""
    handler, text = YAMLHandler(), text.replace("\r\n", "\n").replace("\r", "\n").strip()
    if not handler.detect(text):
        if stray := _stray_restriction(text.split("\n")):
            raise Refused(f"it has {stray!r:.60} but no header. Begin the file with a --- line.")
        return {}, text
    try:
        header, body = handler.split(text)
    except ValueError:
        raise Refused("its header never closes. End it with a --- line.") from None
    if len(header) > MAX_HEADER:
        raise Refused("its header is over 64 KiB. Move the long text into the body.")
    fields: dict[str, Any] = {}
    for spelling, value in _entries(textwrap.dedent(header)):
        key = _KEYS.get(_plain(spelling))
        if key is None:
            _check_not_a_restriction(spelling)
        elif fields.setdefault(key, value) != value:
            raise Refused(f"it gives {key} twice. Keep one.")
    return fields, body.strip()


def _entries(header: str) -> Iterator[tuple[str, Any]]:
    try:
        document = yaml.compose(header, yaml.BaseLoader)
    except yaml.YAMLError:
        document = None
    except RecursionError:
        raise Refused("its header is nested too deeply.") from None
    if not isinstance(document, yaml.MappingNode):
        yield from _entries_by_line(header)
        return
    for key, value in document.value:
        yield str(key.value), _simple(value)


def _simple(node: yaml.Node) -> Any:
    """Text, a list of texts, or for anything deeper a value that no key accepts."""
    if isinstance(node, yaml.ScalarNode):
        is_null = node.style is None and node.value in ("", "~", "null", "Null", "NULL")
        return None if is_null else node.value
    if all(isinstance(child, yaml.ScalarNode) for child in node.value):
        return [child.value for child in node.value]
    return {}


def _entries_by_line(header: str) -> Iterator[tuple[str, Any]]:
    """Each key alone: as YAML if it is, and else as the rest of its lines."""
    chunks: list[tuple[str, list[str]]] = [("", [])]
    for line in header.split("\n"):
        if match := _KEY_LINE.fullmatch(line):
            chunks.append((match[1], [match[2].strip()]))
        elif not line.startswith("#"):
            chunks[-1][1].append(line.expandtabs())
    for key, lines in chunks:
        try:
            alone: Any = yaml.compose("key: " + "\n".join(lines), yaml.BaseLoader)
            value = _simple(alone.value[0][1])
        except (yaml.YAMLError, RecursionError):
            value = "\n".join(line.strip() for line in lines).strip()
            stray = _stray_restriction(lines[1:])
        else:
            stray = None
        if stray := stray or (None if key else _stray_restriction(lines)):
            raise Refused(f"{stray!r:.60} is not a line of the form 'key: value'.") from None
        if key:
            yield key, value


def _stray_restriction(lines: list[str]) -> str | None:
    for line in lines:
        if (match := _ANY_KEY.match(line[:80])) and _KEYS.get(_plain(match[1])) in _RESTRICTIONS:
            return line.strip()
    return None


def _check_not_a_restriction(spelling: str) -> None:
    """A misspelt restriction must not pass as one of the author's own keys."""
    from difflib import get_close_matches

    known = [plain for plain, key in _KEYS.items() if key in _RESTRICTIONS]
    plain = _plain(spelling)[:40]
    if close := get_close_matches(plain, known, n=1, cutoff=0.8):
        raise Refused(f"the key {spelling!r:.60} is unknown. Did you mean {_KEYS[close[0]]}?")
    if plain.endswith("tools") and re.match("block|den|dis|exclu|forbid|no|only|without", plain):
        raise Refused(f"the key {spelling!r:.60} is unknown. Use tools or exclude-tools.")


def _plain(spelling: str) -> str:
    return re.sub(r"[\s_-]", "", spelling).lower()
