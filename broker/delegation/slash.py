"""The `/delegate` line. Flags come before the task, which is kept exactly as typed."""

import re
from collections.abc import Mapping
from typing import Any

from broker.delegation.protocol import launch_options
from mailbus.errors import Refused, suggest

_VALUED = {option.flag(): option for option in launch_options() if option.type != "boolean"}
_SWITCHES = {
    option.flag(negated=negated): (option, not negated)
    for option in launch_options()
    if option.type == "boolean"
    for negated in (False, True)
}
_WORD = re.compile(r"""\s*(?:"([^"]*)"|'([^']*)'|(\S+))""")
_FLAG = re.compile(r"\s*(--[^\s=]*)(=?)")

USAGE = " ".join(
    [
        "/delegate AGENT",
        *(f"[{name} {option.placeholder}]" for name, option in _VALUED.items()),
        f"[{' | '.join(_SWITCHES)}] TASK",
    ]
)


def parse(line: str) -> dict[str, Any]:
    arguments, rest = _read_head(line)
    if "agent" not in arguments or not rest.strip():
        raise Refused(f"Give an agent and a task: {USAGE}")
    return arguments | {"task": rest.strip()}


def complete(typed: str, agents: Mapping[str, str]) -> list[tuple[str, str]]:
    """Each way to finish the last word, as the whole new line and a description."""
    last = re.split(r"\s", typed)[-1]
    before = typed.removesuffix(last)
    try:
        arguments, task = _read_head(before)
    except Refused:
        return []
    choices: Mapping[str, str] = {}
    if "agent" not in arguments:
        choices = agents
    elif last.startswith("-") and not task.strip():
        options = _VALUED | {name: option for name, (option, _) in _SWITCHES.items()}
        choices = {name: one.help for name, one in options.items() if one.name not in arguments}
    return [(f"{before}{name} ", about) for name, about in choices.items() if name.startswith(last)]


def _read_head(line: str) -> tuple[dict[str, Any], str]:
    """The agent and the flags, and the rest of the line."""
    arguments: dict[str, Any] = {}
    at = 0
    while True:
        if match := _FLAG.match(line, at):
            name, at = match[1], match.end()
            if name == "--":
                return arguments, line[at:]
            if name in _SWITCHES and not match[2]:
                arguments[_SWITCHES[name][0].name] = _SWITCHES[name][1]
                continue
            if name not in _VALUED:
                hint = suggest(name, [*_VALUED, *_SWITCHES])
                raise Refused(f"There is no flag {name + match[2]!r:.60}.{hint}")
            key = _VALUED[name].name
        elif "agent" in arguments:
            return arguments, line[at:]
        else:
            key = "agent"
        word = _WORD.match(line, at)
        if key != "agent" and (word is None or (word[3] or "").startswith("--")):
            raise Refused(f"{name} needs a value: {name} {_VALUED[name].placeholder}")
        if word is None:
            return arguments, ""
        value, at = word[word.lastindex or 0], word.end()
        is_further_item = key in arguments and _VALUED[name].is_list
        arguments[key] = f"{arguments[key]},{value}" if is_further_item else value
