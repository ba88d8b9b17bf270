"""The plugin's folder. Claude Code writes into a mod that it loads, so it only ever gets a copy."""

import json
import os
from collections.abc import Mapping
from hashlib import blake2b

from broker.hosts import moved
from broker.rpc import endpoint
from mailbus import files

NAME = "mailbus"
MANIFEST = ".claude-plugin/plugin.json"

_MOD = f"{os.path.dirname(__file__)}/mod"
_CLIENT = f"{os.path.dirname(os.path.dirname(__file__))}/client"


def contents() -> dict[str, bytes]:
    """Each file by its path. The manifest is last, so that half a copy is no plugin."""
    commands = {name: endpoint.python_module(f"{__package__}.{name}") for name in ("pipe", "gate")}
    commands["pipe"] = moved.guarded(commands["pipe"], moved.complaint("claude"), on_stderr=True)
    manifest = {"name": NAME, "description": "Mail and delegation between coding agents"}
    return {
        **_copies(_CLIENT, "hooks/client"),
        **_copies(_MOD, "hooks"),
        "hooks/python.ts": f"export const PYTHON = {json.dumps(commands)};\n".encode(),
        "hooks/hooks.json": files.to_json({"modules": ["./index.ts"]}),
        MANIFEST: files.to_json(manifest),
    }


def is_current(folder: str) -> bool:
    return not _differences(folder, contents())


def write(folder: str, wanted: dict[str, bytes]) -> None:
    """Touches only what differs, because a live session reloads a mod whose files change."""
    for name in _differences(folder, wanted):
        files.replace(f"{folder}/{name}", wanted[name], durable=False)


def cached(env: Mapping[str, str]) -> str:
    """A copy for single launches. Each installation and version of mailbus has its own."""
    wanted = contents()
    write(folder := cache_path(env, wanted), wanted)
    return folder


def cache_path(env: Mapping[str, str], wanted: dict[str, bytes]) -> str:
    cache = env.get("XDG_CACHE_HOME", "")
    if not os.path.isabs(cache):
        cache = f"{env.get('HOME') or os.path.expanduser('~')}/.cache"
    digest = blake2b(b"".join(wanted.values()), digest_size=8).hexdigest()
    return f"{cache}/mailbus/claude-{digest}"


def _copies(source: str, target: str) -> dict[str, bytes]:
    """A mod can import only from its own folder, so the shared client moves in with it."""
    return {
        f"{target}/{name}": _read(f"{source}/{name}").replace(b'"../../client/', b'"./client/')
        for name in sorted(files.names_in(source))
    }


def _differences(folder: str, wanted: dict[str, bytes]) -> list[str]:
    paths = {name: f"{folder}/{name}" for name in wanted}
    return [n for n, path in paths.items() if not os.path.isfile(path) or _read(path) != wanted[n]]


def _read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()
