"""What a short-lived app-server says of a Codex, to refuse a launch before anything starts."""

import asyncio
import json
import os
import subprocess
import tempfile
from contextlib import suppress
from typing import NamedTuple

from broker.caller import Caller
from broker.hosts.codex import program, threads
from broker.hosts.codex.app_server import AppServer, Json
from broker.hosts.findings import program_finding, version_in
from mailbus import system
from mailbus.errors import Refused
from mailbus.processes import end_group
from mailbus.text import one_line

_PATIENCE = 45


class Facts(NamedTuple):
    servers: list[str]
    models: dict[str, list[str]] | None  # Each with its levels. None if the provider takes any.


_probes: dict[str, asyncio.Task[Facts]] = {}


async def of(caller: Caller, codex: str) -> Facts:
    """Raises Refused if this Codex cannot be a delegate. A good answer is kept until it changes."""
    home = program.home(caller)
    paths = [codex, f"{home}/config.toml", f"{home}/auth.json"]
    paths += ["/etc/codex/requirements.toml", caller.path(".codex/config.toml")]
    stamps = [os.path.exists(path) and os.stat(path).st_ctime_ns for path in paths]
    key = json.dumps([paths, stamps, caller.env], sort_keys=True)
    if key not in _probes:
        _probes.clear()
        _probes[key] = asyncio.create_task(_probe(caller, codex))
    try:
        return await asyncio.shield(_probes[key])
    except Refused:
        _probes.pop(key, None)
        raise


async def check_version(caller: Caller) -> None:
    found = await asyncio.to_thread(
        program_finding, caller, "codex", program.OLDEST, program.HOW_TO_GET
    )
    if found.level != "ok":
        raise Refused(f"Codex {found.text}. {found.fix}")


async def _probe(caller: Caller, codex: str) -> Facts:
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(
            program.server_command(codex, []),
            cwd=caller.cwd,
            env=caller.env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            start_new_session=True,
        )
        server = await AppServer.of(process)
        serving = asyncio.create_task(server.serve(lambda _message: None))
        asking = asyncio.create_task(_ask(server, caller))
        try:
            both = [serving, asking]
            await asyncio.wait(both, timeout=_PATIENCE, return_when=asyncio.FIRST_COMPLETED)
            if asking.done():
                return asking.result()
        finally:
            asking.cancel()
            server.close()
            await end_group(process.pid, system.start_time(process.pid))
            process.wait()
        log.seek(0)
        said = one_line(log.read()[-400:].decode(errors="replace"), 400)
    await check_version(caller)
    raise Refused(f"Codex's app-server did not answer. {said}")


async def _ask(server: AppServer, caller: Caller) -> Facts:
    welcome = await server.call(
        "initialize",
        clientInfo={"name": "mailbus", "version": "1"},
        capabilities={"experimentalApi": True},
    )
    if version_in(welcome["userAgent"]) < program.OLDEST:
        await check_version(caller)
    server.send({"method": "initialized"})
    settings, hooks, login = await asyncio.gather(
        server.call("config/read", cwd=caller.cwd),
        server.call("hooks/list", cwds=[caller.cwd]),
        server.call("account/read"),
    )
    config = settings["config"]
    if not threads.trust_for_hooks(hooks):
        raise Refused(threads.NO_HOOKS)
    if login["requiresOpenaiAuth"] and not login["account"]:
        raise Refused("Codex is not logged in. Run `codex login`.")
    provider = (config.get("model_providers") or {}).get(config["model_provider"], {})
    if (variable := provider.get("env_key")) and not caller.env.get(variable):
        raise Refused(f"Codex has no credentials for {config['model_provider']}. Set {variable}.")
    is_catalogued = login["requiresOpenaiAuth"] and not config.get("openai_base_url")
    models = await _models(server, config) if is_catalogued else None
    return Facts(list(config.get("mcp_servers") or {}), models)


async def _models(server: AppServer, config: Json) -> dict[str, list[str]] | None:
    with suppress(Refused):
        listed = await server.call("model/list", includeHidden=True)
        own: dict[str, list[str]] = {config["model"]: []} if config["model"] else {}
        return own | {
            one["model"]: [level["reasoningEffort"] for level in one["supportedReasoningEfforts"]]
            for one in listed["data"]
        }
    return None
