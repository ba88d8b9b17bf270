"""Codex's command line, shared out between its screen, its app-server and its threads.

A screen on a socket refuses some options that a plain Codex takes, and ignores others.
"""

import os
from collections.abc import Iterator
from typing import Any, NamedTuple

from mailbus.errors import Refused

_SHORT = {
    "-c": "--config",
    "-i": "--image",
    "-m": "--model",
    "-s": "--sandbox",
    "-C": "--cd",
    "-a": "--ask-for-approval",
    "-p": "--profile",
    "-h": "--help",
    "-V": "--version",
    "--yolo": "--dangerously-bypass-approvals-and-sandbox",
}
_VALUED = (
    *("--config", "--enable", "--disable", "--image", "--model", "--sandbox", "--cd", "--add-dir"),
    *("--ask-for-approval", "--profile", "--remote", "--remote-auth-token-env", "--env"),
    "--local-provider",
)
_FOR_THE_SERVER = ("--config", "--enable", "--disable", "--strict-config")
_WITHOUT_A_SESSION = (
    *("help", "login", "logout", "mcp", "plugin", "app-server", "remote-control", "completion"),
    *("update", "doctor", "sandbox", "debug", "queue", "archive", "delete", "unarchive"),
    *("migrate-rollouts", "migrate-nfs-db", "exec-server", "features", "execpolicy"),
    *("responses-api-proxy", "tcp-tunnel"),
)
_WITHOUT_A_SCREEN = ("exec", "e", "review")
_REFUSED = {
    **dict.fromkeys(
        ("--remote", "--remote-auth-token-env", "--cloud", "--env"),
        "it would run the session where mailbus cannot follow it",
    ),
    **dict.fromkeys(
        ("--profile", "--oss", "--local-provider"),
        "Codex's app-server does not take it. Put those settings in config.toml",
    ),
    "--worktree": "Codex's app-server makes none. Run `git worktree add DIR`, and give --cd DIR",
}
# A thread's parameters for each option, or key of --config, that grants or limits permissions.
_PERMISSION_SWITCHES = {
    _SHORT["--yolo"]: {"sandbox": "danger-full-access", "approvalPolicy": "never"},
    "--approve-for-me": {
        "sandbox": "workspace-write",
        "approvalPolicy": "on-request",
        "approvalsReviewer": "auto_review",
    },
}
_PERMISSION_VALUES = {"--sandbox": "sandbox", "--ask-for-approval": "approvalPolicy"}
_PERMISSION_KEYS = ("sandbox_", "approval", "default_permissions", "permissions", "network")


class Word(NamedTuple):
    """An option with its value, or any other word."""

    name: str  # An option's long name.
    value: str
    typed: list[str]


class Shares(NamedTuple):
    screen: list[str]
    server: list[str]
    thread: dict[str, Any]  # Parameters for each thread that the screen opens, and `folders`.


class Opening(NamedTuple):
    method: str
    params: dict[str, Any]


def opens_a_session(args: list[str]) -> bool:
    """Raises Refused if it is a session that mailbus cannot follow."""
    names = [word.name for word in _read(args)]
    command = _command(args)
    if command in _WITHOUT_A_SESSION or {"--help", "--version"} & set(names):
        return False
    if command in _WITHOUT_A_SCREEN:
        raise Refused(
            f"mailbus cannot wake or fence `codex {command}`. Use `mailbus delegate --wait`, or "
            "run it without mailbus; after `mailbus install codex` it has the tools."
        )
    for name in names:
        if name in _REFUSED:
            raise Refused(f"Codex cannot have {name} under mailbus: {_REFUSED[name]}.")
    return True


def folder(args: list[str]) -> str | None:
    return next((word.value for word in _read(args) if word.name == "--cd"), None)


def share(args: list[str]) -> Shares:
    shares = Shares([], [], {})
    # The screen takes no permissions for a conversation that exists already.
    reopens = _command(args) in ("resume", "fork")
    for name, value, typed in _read(args):
        key = value.partition("=")[0].strip() if name == "--config" else ""
        if name in _FOR_THE_SERVER:
            shares.server.extend(typed)
        if name == "--add-dir":
            shares.thread.setdefault("folders", []).append(_added(value, args))
        elif reopens and name in _PERMISSION_SWITCHES:
            shares.thread.update(_PERMISSION_SWITCHES[name])
        elif reopens and name in _PERMISSION_VALUES:
            shares.thread[_PERMISSION_VALUES[name]] = value
        elif reopens and key.startswith(_PERMISSION_KEYS):
            raise Refused(
                f"Under mailbus, Codex cannot set {key!r:.80} for an earlier conversation. "
                "Use --sandbox, --ask-for-approval or --add-dir, or /permissions once it is open."
            )
        # The private app-server is no daemon, and it alone takes settings of the sandbox.
        elif name != "--no-daemon" and not key.startswith("sandbox_workspace_write"):
            shares.screen.extend(typed)
    return shares


def opening(for_the_screen: list[str]) -> Opening:
    """The request that a screen would make, given these words."""
    words, method = _read(for_the_screen), "thread/start"
    params: dict[str, Any] = {"historyMode": "paginated", "threadSource": "user"}
    for name, value, _ in words:
        if name == "resume":
            method, params = "thread/resume", {"threadId": next(words).name, "excludeTurns": True}
        elif name == "--model":
            params["model"] = value
        elif name in _PERMISSION_SWITCHES:
            params |= _PERMISSION_SWITCHES[name]
        elif name in _PERMISSION_VALUES:
            params[_PERMISSION_VALUES[name]] = value
        elif name not in _FOR_THE_SERVER:
            raise Refused(f"Only Codex's screen takes {name!r:.80}, and this delegate is headless.")
    return Opening(method, params)


def _added(typed: str, args: list[str]) -> str:
    if not typed:
        raise Refused("--add-dir needs a folder.")
    return os.path.abspath(os.path.join(folder(args) or ".", os.path.expanduser(typed)))


def _command(args: list[str]) -> str:
    return next((word.name for word in _read(args) if not word.name.startswith("-")), "")


def _read(args: list[str]) -> Iterator[Word]:
    words = iter(args)
    for word in words:
        if word == "--":
            yield Word(word, "", [word, *words])
        elif not word.startswith("-"):
            yield Word(word, "", [word])
        else:
            name = word.partition("=")[0] if word.startswith("--") else word[:2]
            long_name = _SHORT.get(name, name)
            if word == name and long_name in _VALUED and (value := next(words, None)) is not None:
                yield Word(long_name, value, [word, value])
            else:
                yield Word(long_name, word.removeprefix(name).removeprefix("="), [word])
