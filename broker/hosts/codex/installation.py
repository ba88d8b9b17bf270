"""Giving every Codex session the tools: one MCP server in Codex's config.toml."""

import asyncio
import json
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError

from broker.caller import Caller
from broker.hosts import moved, trial
from broker.hosts.codex import probe, program, threads
from broker.hosts.findings import Finding, program_finding
from mailbus import files
from mailbus.errors import Refused

# Codex gives an MCP server only the variables that it names.
_VARIABLES = ["MAILBUS_ROOT", "XDG_STATE_HOME", "XDG_CONFIG_HOME", "TMUX_TMPDIR", "CODEX_HOME"]
_LIMIT = "Only under `mailbus run codex` is a session also woken by mail, and fenced."
_INSTALL = "Run `mailbus install codex`."


def install(caller: Caller) -> list[str]:
    found = program_finding(caller, "codex", program.OLDEST, program.HOW_TO_GET)
    if found.level != "ok":
        raise Refused(f"Codex: {found.text}. {found.fix}")
    if not threads.has_mcp():
        raise Refused(f"Codex gets the tools over MCP. {threads.HOW_TO_GET_MCP}")
    path = _path(caller)
    config = _read(path)
    before = _entry(config)
    if before and not _is_ours(before):
        raise Refused(f"{path} has another MCP server named mailbus. Rename or remove it first.")
    if _is_current(before):
        return [f"Codex has mailbus's tools already, through {path}.", _LIMIT]
    wanted = _wanted()
    if before:  # The user's own changes to it stay.
        config["mcp_servers"]["mailbus"].update(command=wanted["command"], args=wanted["args"])
    else:
        entry = tomlkit.table()
        entry.update(wanted | {"tools": tomlkit.inline_table()})
        entry["tools"].update(wanted["tools"])
        servers = config.setdefault("mcp_servers", tomlkit.table(is_super_table=True))
        is_inline = isinstance(servers, tomlkit.items.InlineTable)
        servers["mailbus"] = wanted if is_inline else entry
    _write(path, config)
    return [f"Every new Codex session now has mailbus's tools, through {path}.", _LIMIT]


def uninstall(caller: Caller) -> list[str]:
    path = _path(caller)
    config = _read(path)
    if not _is_ours(_entry(config)):
        return ["mailbus is not installed in Codex."]
    del config["mcp_servers"]["mailbus"]
    if not config.get("mcp_servers"):
        config.pop("mcp_servers", None)
    _write(path, config)
    return [f"Removed mailbus from {path}."]


def examine(caller: Caller) -> list[Finding]:
    found = program_finding(caller, "codex", program.OLDEST, program.HOW_TO_GET)
    if found.level != "ok":
        return [found]
    try:
        entry = _entry(_read(_path(caller)))
        asyncio.run(probe.of(caller, caller.which("codex") or "codex"))
    except Refused as refusal:
        text, _, fix = str(refusal).partition(". ")
        return [found, Finding("fault", "codex", text, fix)]
    if not threads.has_mcp():
        level: Any = "fault" if entry else "note"
        state = Finding(level, "codex", "has no tools as a parent", threads.HOW_TO_GET_MCP)
    elif _is_current(entry):
        state = Finding("ok", "codex", "has the tools in every session")
    elif _is_ours(entry):
        state = Finding("fault", "codex", f"{_path(caller)} has another copy of mailbus", _INSTALL)
    else:
        state = Finding("note", "codex", "has mailbus only under `mailbus run codex`", _INSTALL)
    return [found, trial.finding(caller, "codex", _trial), state]


def _trial(caller: Caller, model_url: str) -> trial.Trial:
    codex, env = caller.require("codex", program.MISSING), {"CODEX_HOME": caller.path("codex")}
    config = {
        "model": "none",
        "model_provider": "none",
        "model_providers": {"none": {"name": "none", "base_url": model_url}},
        "projects": {caller.cwd: {"trust_level": "trusted"}},
        "check_for_update_on_startup": False,
        "analytics": {"enabled": False},
        "features": {"plugins": False},
    }
    _write(f"{env['CODEX_HOME']}/config.toml", config)
    asyncio.run(probe.check_hooks(replace(caller, env=caller.env | env), codex))
    command, _ = program.with_mailbus([codex], ["--cd", caller.cwd])
    return trial.Trial(command, env | {"TERM": "xterm"}, needs_terminal=True)


def _wanted() -> dict[str, Any]:
    """Codex shows the error with which a server answers its first request."""
    entry = threads.mcp_server()
    error = {"code": -32603, "message": moved.complaint("codex")}
    refusal = json.dumps({"jsonrpc": "2.0", "id": 0, "error": error})
    command, *args = moved.guarded([entry["command"], *entry["args"]], refusal, on_stderr=False)
    return entry | {"command": command, "args": args, "env_vars": _VARIABLES}


def _path(caller: Caller) -> str:
    return os.path.realpath(f"{program.home(caller)}/config.toml")


def _read(path: str) -> Any:
    try:
        config = tomlkit.parse(Path(path).read_bytes().decode() if os.path.exists(path) else "")
        servers = config.get("mcp_servers", {})
        if not isinstance(servers, dict) or not isinstance(servers.get("mailbus", {}), dict):
            raise ValueError("mcp_servers must be a table of tables")
    except (TOMLKitError, ValueError) as error:
        raise Refused(f"{path} is not valid ({error}). Correct it; it was left as it is.") from None
    return config


def _write(path: str, config: Any) -> None:
    if not (text := tomlkit.dumps(config).rstrip()):
        files.remove(path)
        return
    mode = os.stat(path).st_mode if os.path.exists(path) else 0o600
    files.replace(path, f"{text}\n".encode())
    os.chmod(path, mode)


def _entry(config: Any) -> dict[str, Any]:
    entry: dict[str, Any] = config.unwrap().get("mcp_servers", {}).get("mailbus", {})
    return entry


def _is_ours(entry: dict[str, Any]) -> bool:
    return threads.mcp_server()["args"][-1] in entry.get("args", [])


def _is_current(entry: dict[str, Any]) -> bool:
    return all(entry.get(key) == _wanted()[key] for key in ("command", "args"))
