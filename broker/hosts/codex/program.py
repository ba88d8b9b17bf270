"""Finding Codex, and its command lines. Light, because every launch waits for this."""

import json
import os
import shlex
from collections.abc import Iterator
from typing import TYPE_CHECKING

from broker.rpc import endpoint
from mailbus.errors import Refused

if TYPE_CHECKING:
    from broker.caller import Caller

OLDEST = (0, 177, 4)
HOW_TO_GET = "Get it with: npm install -g @openai/codex"
MISSING = f"Codex is not on PATH. {HOW_TO_GET}"

DESK = "MAILBUS_CODEX_DESK"  # The variable that names a launch's private folder.
SCREEN_SOCKET = "screen"  # Its name in that folder.
HOOK = f"exec /bin/sh {shlex.quote(os.path.dirname(__file__))}/hook.sh"

_SETTINGS = ("-c", "--config", "--enable", "--disable")
_VALUED = (
    *(*_SETTINGS, "-i", "--image", "-m", "--model", "-s", "--sandbox", "-C", "--cd"),
    *("--add-dir", "-a", "--ask-for-approval", "-p", "--profile"),
)
_ELSEWHERE = "it would run the session where mailbus cannot follow it"
_NOT_CARRIED = "Codex's app-server does not take it. Use -c KEY=VALUE, or config.toml"
_REFUSED = dict.fromkeys(("--remote", "--cloud"), _ELSEWHERE) | dict.fromkeys(
    ("-p", "--profile", "--oss", "--local-provider"), _NOT_CARRIED
)
_WITHOUT_A_SESSION = (
    *("-h", "--help", "-V", "--version", "help", "login", "logout", "mcp", "plugin", "app-server"),
    *("remote-control", "completion", "update", "doctor", "sandbox", "debug", "queue", "archive"),
    *("delete", "unarchive", "migrate-rollouts", "migrate-nfs-db", "exec-server", "features"),
)
_WITHOUT_A_SCREEN = ("exec", "e", "review")
_HOOK_SECONDS = 30 * 86400  # No timeout may declare the post-edit command done.


def with_mailbus(codex: list[str], args: list[str]) -> tuple[list[str], dict[str, str]]:
    """The command line for one launch under the proxy, and what to add to its environment."""
    names = [name for name, _ in _read(args)]
    first = next((name for name in names if not name.startswith("-")), "")
    if first in _WITHOUT_A_SESSION or {"-h", "--help", "-V", "--version"} & set(names):
        return [*codex, *args], {}
    if first in _WITHOUT_A_SCREEN:
        raise Refused(
            f"mailbus cannot wake or fence `codex {first}`. Use `mailbus delegate --wait`, or run "
            "it without mailbus; after `mailbus install codex` it has the tools."
        )
    for name in names:
        if name in _REFUSED:
            raise Refused(f"Codex cannot have {name} under mailbus: {_REFUSED[name]}.")
    # Without a folder, a remote screen neither asks for trust nor lists sessions by folder.
    folder = [] if {"-C", "--cd"} & set(names) else ["--cd", os.getcwd()]
    return under_proxy([*codex, *folder, *args]), {}


def home(caller: "Caller") -> str:
    return caller.path(caller.env.get("CODEX_HOME") or "~/.codex")


def under_proxy(command: list[str]) -> list[str]:
    return [*endpoint.python_module(__package__), *command]


def server_command(codex: str, args: list[str]) -> list[str]:
    """A private app-server on standard input and output, with our hooks and the user's settings."""
    command = [codex, "app-server"]
    for name, value in _read(args):
        if name in _SETTINGS:
            command += [name, value]
    for event in ("UserPromptSubmit", "PreToolUse"):
        run = json.dumps(f"{HOOK} {event}", ensure_ascii=False)
        hook = f'type="command", command={run}, timeout={_HOOK_SECONDS}, onFailure="block"'
        command += ["-c", f"hooks.{event}=[{{hooks=[{{{hook}}}]}}]"]
    return command


def _read(args: list[str]) -> Iterator[tuple[str, str]]:
    """Each option with its value, and each other word."""
    words = iter(args)
    for word in words:
        if word == "--":
            return
        if word in _VALUED:
            yield word, next(words, "")
        elif word.startswith("--"):
            yield word.partition("=")[::2]
        elif word.startswith("-"):
            yield word[:2], word[2:].removeprefix("=")
        else:
            yield word, ""
