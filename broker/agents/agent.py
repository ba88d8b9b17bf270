"""What an agent file says."""

import os
import re
import shlex
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from broker.power import Power
from mailbus.errors import Refused, explain, suggest
from mailbus.tools import read_boolean

MAX_FILE = 1024 * 1024
MODEL_ALIASES = ("fable", "opus", "sonnet", "haiku")


@dataclass(frozen=True)
class Agent:
    name: str
    path: str
    body: str
    host: str
    description: str | None = None
    model: str | None = None
    thinking: str | None = None
    auto_exit: bool = True
    tools: tuple[str, ...] | None = None
    exclude_tools: tuple[str, ...] | None = None
    command: tuple[str, ...] | None = None
    names_host: bool = False  # The file chooses its host, which is otherwise only the usual one.
    worktree: bool = False
    # Keys that only some hosts can apply, under their documented spellings, with JSON values.
    # A host that does not list one in its `keys` refuses the launch.
    host_keys: dict[str, Any] = field(default_factory=dict)
    risks: tuple[str, ...] = ()  # The keys by which it can run a program or loosens permissions.
    files: tuple[str, ...] = ()  # Other files that those keys name, which trust must cover too.
    notices: tuple[str, ...] = ()  # For the person, such as a tool that was left out.
    power: Power = field(default_factory=Power)  # What its host holds it to, once confined.

    @property
    def is_restricted(self) -> bool:
        return self.tools is not None or bool(self.exclude_tools)


class NoSuchAlias(Refused):
    """The model is an alias such as `sonnet`, and this host has no such model."""


def load(name: str, path: str, usual_host: str, hosts: tuple[str, ...]) -> Agent:
    """Read an agent file. Raises Refused with the reason, which does not repeat the path."""
    try:
        with open(path, "rb") as file:
            return _parse(name, path, usual_host, hosts, file.read(MAX_FILE + 1))
    except OSError as error:
        raise Refused(explain(error)) from None


@lru_cache(maxsize=512)
def _parse(name: str, path: str, usual_host: str, hosts: tuple[str, ...], data: bytes) -> Agent:
    from broker.agents import header

    if len(data) > MAX_FILE:
        raise Refused("it is over 1 MiB. Move reference text to files that the agent can read.")
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise Refused("it is not UTF-8 text. Save it as plain text in UTF-8.")
    fields, body = header.split(text)
    command = _command(fields.get("command"), os.path.dirname(path))
    host = (_text(fields, "host") or ("command" if command else usual_host)).lower()
    if host not in hosts:
        raise Refused(f"there is no host {host!r:.60}.{suggest(host, hosts)}")
    if (host == "command") != bool(command):
        raise Refused("`command` and `host: command` go together. Give both, or only the first.")
    if not body and not command:
        raise Refused("it has no body. Write the agent's role below the header.")
    thinking = _choice(fields, "thinking")
    return Agent(
        name,
        path,
        body,
        host,
        _text(fields, "description"),
        _choice(fields, "model"),
        thinking and ("off" if read_boolean(thinking) is False else thinking.lower()),
        _auto_exit(_text(fields, "auto-exit")),
        _allowed_tools(fields),
        _tool_names(fields, "exclude-tools") or None,
        command,
    )


def _text(fields: dict[str, Any], key: str) -> str | None:
    value = fields.get(key)
    if value is not None and not isinstance(value, str):
        raise Refused(f"{key} must be one piece of text. Put it in quotes.")
    return (value or "").strip() or None


def _choice(fields: dict[str, Any], key: str) -> str | None:
    value = _text(fields, key)
    return None if value is None or value.lower() == "inherit" else value


def _auto_exit(value: str | None) -> bool:
    if (auto_exit := read_boolean(value or "true")) is None:
        raise Refused(f"auto-exit is {value!r:.60}. Use true or false.")
    return auto_exit


def _allowed_tools(fields: dict[str, Any]) -> tuple[str, ...] | None:
    if "tools" not in fields:
        return None
    names = _tool_names(fields, "tools")
    if not names and fields["tools"] != []:
        raise Refused("tools is empty. Write [] for no tools, or remove the line for all.")
    words = [name.lower() for name in names]
    return None if words in (["*"], ["all"]) else () if words == ["none"] else names


def _tool_names(fields: dict[str, Any], key: str) -> tuple[str, ...]:
    value = fields.get(key)
    if isinstance(value, dict):
        raise Refused(f"{key} must be a list of names, such as: read, grep.")
    text = ",".join(value) if isinstance(value, list) else value or ""
    # A name, perhaps with a part in brackets, inside which commas and spaces do not split.
    return tuple(dict.fromkeys(re.findall(r"[^\s,;(]+(?:\((?:[^()]|\([^()]*\))*\)?)?|\(", text)))


def _command(value: Any, folder: str) -> tuple[str, ...] | None:
    if isinstance(value, dict):
        raise Refused("command must be a list of words, or one shell-quoted line.")
    try:
        words = shlex.split(value) if isinstance(value, str) else value or []
    except ValueError as error:
        raise Refused(f"command cannot be split into words: {error}.") from None
    if any("\0" in word for word in words):
        raise Refused("command has a NUL character, which no program can be given.")

    def placed(word: str) -> str:
        beside = os.path.normpath(os.path.join(folder, word))
        return beside if word.startswith(("./", "../")) else word

    # An argument such as ./src means the workspace's, unless the agent has such a file.
    arguments = [placed(word) if os.path.isfile(placed(word)) else word for word in words[1:]]
    return (placed(words[0]), *arguments) if words else None
