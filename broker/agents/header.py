"""A Markdown agent's header, read as its author meant it even where it is not valid YAML."""

import re
import textwrap
from collections.abc import Iterable, Iterator
from itertools import takewhile
from typing import Any

import yaml
from frontmatter.default_handlers import YAMLHandler

from broker.agents import keys
from broker.agents.values import MAX_DEPTH, MAX_SETTINGS, Malformed, Unquoted
from mailbus.errors import Refused

_KEY_LINE = re.compile(r"""["']?(<<|[^\W\d][\w -]{0,80}?)["']?\s*[:\uff1a](.*)""")
_INDENT = re.compile(r"^[ \t\xa0]+", re.MULTILINE)
_NO_KEY = "is not a line of the form 'key: value' at the left margin"
_TOO_DEEP = f"its header is nested too deeply. The most is {MAX_DEPTH} levels."


class _Composer(yaml.composer.Composer, yaml.resolver.BaseResolver):
    """Builds nodes from libyaml's events. Its own composer would overflow the stack and crash."""

    def __init__(self, text: str) -> None:
        yaml.composer.Composer.__init__(self)
        yaml.resolver.BaseResolver.__init__(self)
        parser = getattr(yaml, "CBaseLoader", yaml.BaseLoader)(text)
        self.check_event, self.peek_event = parser.check_event, parser.peek_event
        self.get_event = parser.get_event


def split(text: str) -> tuple[list[tuple[str, Any]], str]:
    """Each key as it is spelt, with its value, and the body."""
    handler, text = YAMLHandler(), text.strip()
    if not handler.detect(text):
        # What looks like a header ends at a rule, or else with the first paragraph.
        top = text.rpartition("\n---")[0] or text.partition("\n\n")[0]
        if stray := _stray(top.split("\n")) or _stray(filter(keys.lists_tools, text.split("\n"))):
            raise Refused(f"it has {stray!r:.60} but no header. Begin the file with a --- line.")
        return [], text
    try:
        header, body = handler.split(text)
    except ValueError:
        raise Refused("its header never closes. End it with a --- line.") from None
    if len(header) > MAX_SETTINGS:
        raise Refused("its header is over 64 KiB. Move the long text into the body.")
    body = body.strip()
    below = takewhile(_is_like_a_key, body.split("\n", 20)[:20])
    if stray := _stray(below):
        raise Refused(f"it has {stray!r:.60} below its header. Move it above the second --- line.")
    header = _INDENT.sub(lambda indent: indent[0].replace("\xa0", " "), header)
    return list(_entries(textwrap.dedent(header))), body


def _entries(header: str) -> Iterable[tuple[str, Any]]:
    chunks, entries = _chunks(header), _as_yaml(header)
    for key, lines in chunks:
        last = takewhile(_is_like_a_key, filter(None, map(str.strip, reversed(lines[1:]))))
        if keys.name_of(key) == "description" and (stray := _stray(last)):
            raise Refused(f"{stray!r:.60} {_NO_KEY}, so it would be part of the description.")
    # A quote that was left open can swallow the lines below it, and still be valid.
    names = {keys.name_of(spelling) for spelling, _ in entries or ()}
    is_whole = {keys.limit_on(f"{key}:") for key, _ in chunks} <= {*names, None}
    entries = entries if entries is not None and is_whole else list(_entries_one_by_one(chunks))
    # YAML would drop a shell line's leading `!`, and all after a ` #` inside its quotes.
    as_typed = {
        key: " ".join(filter(None, map(str.strip, lines)))
        for key, lines in chunks
        if keys.name_of(key) == "check" and lines[0][:1] not in "'\"|>#"
    }
    return [(key, as_typed.get(key, value)) for key, value in entries]


def _as_yaml(text: str) -> list[tuple[str, Any]] | None:
    try:
        document = _Composer(text).get_single_node()
    except yaml.YAMLError as error:
        if "maximum nesting depth" in str(error):  # Some builds of libyaml stop first.
            raise Refused(_TOO_DEEP) from None
        return None
    except RecursionError:
        raise Refused(_TOO_DEEP) from None
    room = 4 * len(text) + 4096

    def pairs(node: yaml.Node, depth: int) -> Iterator[tuple[str, Any]]:
        merged: dict[str, Any] = {}
        for key, child in node.value:
            name, item = str(value(key, depth)), value(child, depth)
            if isinstance(item, Unquoted) and item in ("", "~", "null", "Null", "NULL"):
                item = None
            tables = item if isinstance(item, list) else [item]
            if name == "<<" and all(isinstance(table, dict) for table in tables):
                merged = {k: v for table in reversed(tables) for k, v in table.items()}
            else:
                yield name, item
        own = {str(key.value) for key, _ in node.value if isinstance(key, yaml.ScalarNode)}
        yield from ((name, item) for name, item in merged.items() if name not in own)

    def value(node: yaml.Node, depth: int) -> Any:
        nonlocal room
        room -= 1 + len(node.value)
        if room < 0:
            raise Refused("its header's YAML aliases repeat too much. Write the values out.")
        if depth > MAX_DEPTH:
            raise Refused(_TOO_DEEP)
        if isinstance(node, yaml.ScalarNode):
            return node.value if node.style else Unquoted(node.value)
        if isinstance(node, yaml.SequenceNode):
            return [value(child, depth + 1) for child in node.value]
        table: dict[str, Any] = {}
        for name, item in pairs(node, depth + 1):
            table[name] = item if table.get(name, item) == item else Malformed(name)
        return table

    return list(pairs(document, 1)) if isinstance(document, yaml.MappingNode) else None


def _chunks(header: str) -> list[tuple[str, list[str]]]:
    """Each key that starts a line, with the lines up to the next. The first has no key."""
    chunks: list[tuple[str, list[str]]] = [("", [])]
    for line in header.split("\n"):
        if match := _KEY_LINE.fullmatch(line):
            chunks.append((match[1], [match[2].strip()]))
        elif not line.startswith("#"):
            chunks[-1][1].append(_INDENT.sub(lambda indent: indent[0].expandtabs(), line))
    return chunks


def _entries_one_by_one(chunks: list[tuple[str, list[str]]]) -> Iterator[tuple[str, Any]]:
    """Each key alone: as YAML if it is, and else as the rest of its lines."""
    for key, lines in chunks:
        if key and (alone := _as_yaml(f"{key}: " + "\n".join(lines))):
            yield from alone
            continue
        is_table = (name := keys.name_of(key)) and keys.KEYS[name].shape == "table"
        if not is_table and (stray := _stray(lines[1:] if key else lines)):
            raise Refused(f"{stray!r:.60} {_NO_KEY}.")
        if key:
            yield key, Malformed("\n".join(line.strip() for line in lines).strip())


def _is_like_a_key(line: str) -> bool:
    return line[:1].islower() and (":" in line or bool(keys.limit_on(line)))


def _stray(lines: Iterable[str]) -> str | None:
    return next((line.strip() for line in lines if keys.limit_on(line)), None)
