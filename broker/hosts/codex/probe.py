"""What a short-lived app-server says of a Codex, to refuse a launch before anything starts."""

import asyncio
import math
import re
import subprocess
import tempfile
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

from broker.caller import Caller
from broker.hosts.codex import hook_settings, program
from broker.hosts.codex.app_server import AppServer, Json
from broker.hosts.findings import program_finding, version_in
from broker.hosts.probes import Probes
from mailbus import system
from mailbus.errors import Refused
from mailbus.processes import end_group
from mailbus.text import one_line

T = TypeVar("T")

_PATIENCE = 45
_HAS_A_VALUE = re.compile(r"""(?m)^[ \t]*(?:export[ \t]+)?([\w.]+)[ \t]*=[ \t]*["']?[^\s"'#]""")


class Facts(NamedTuple):
    servers: list[str]
    models: dict[str, list[str]] | None  # Each with its levels. None if the provider takes any.


_probes = Probes[Facts](math.inf)


async def of(caller: Caller, codex: str) -> Facts:
    """Raises Refused if this Codex cannot be a delegate. A good answer is kept until it changes."""
    paths = [f"{program.home(caller)}/{name}" for name in ("config.toml", "auth.json", ".env")]
    paths += ["/etc/codex/requirements.toml", caller.path(".codex/config.toml")]
    return await _probes.ask(caller, [codex], paths, lambda: _with_server(caller, codex, _facts))


async def check_hooks(caller: Caller, codex: str) -> None:
    """Refuse a Codex that does not take our hooks. This opens a thread, so use a scratch home."""
    if not await _with_server(caller, codex, _takes_hooks):
        raise Refused(hook_settings.NOT_TAKEN)


async def check_version(caller: Caller) -> None:
    found = await asyncio.to_thread(
        program_finding, caller, "codex", program.OLDEST, program.HOW_TO_GET
    )
    if found.level != "ok":
        raise Refused(f"Codex {found.text}. {found.fix}")


async def _with_server(
    caller: Caller, codex: str, question: Callable[[AppServer, Caller], Awaitable[T]]
) -> T:
    async def ask() -> T:
        await greet(server, caller)
        return await question(server, caller)

    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(
            [codex, "app-server", "--stdio"],
            cwd=caller.cwd,
            env=caller.env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            start_new_session=True,
        )
        server = await AppServer.of(process)
        serving = asyncio.create_task(server.serve(lambda _message: None))
        asking = asyncio.create_task(ask())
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


async def greet(server: AppServer, caller: Caller) -> None:
    """As the screen does, so that Codex asks us whatever it would ask a person."""
    welcome = await server.call(
        "initialize",
        clientInfo={"name": "mailbus", "version": "1"},
        capabilities={"experimentalApi": True, "requiredHumanApproval": True},
    )
    if version_in(welcome["userAgent"]) < program.OLDEST:
        await check_version(caller)
    server.send({"method": "initialized"})


async def _takes_hooks(server: AppServer, caller: Caller) -> bool:
    _, hooks = await hook_settings.read(server, caller.cwd)
    opened = await server.call("thread/start", ephemeral=True, config=hooks)
    return await hook_settings.are_taken(server, opened["thread"]["id"])


async def _facts(server: AppServer, caller: Caller) -> Facts:
    (config, hooks), login = await asyncio.gather(
        hook_settings.read(server, caller.cwd), server.call("account/read")
    )
    if not hooks:
        raise Refused(hook_settings.TURNED_OFF)
    if login["requiresOpenaiAuth"] and not login["account"]:
        raise Refused("Codex is not logged in. Run `codex login`.")
    provider = (config.get("model_providers") or {}).get(config["model_provider"], {})
    variable = provider.get("env_key")
    if variable and not caller.env.get(variable) and not _is_in_dotenv(variable, caller):
        raise Refused(
            f"Codex has no credentials for {config['model_provider']}. "
            f"Set {variable}, or put it in {program.home(caller)}/.env."
        )
    is_catalogued = login["requiresOpenaiAuth"] and not config.get("openai_base_url")
    models = await _models(server, config) if is_catalogued else None
    return Facts(list(config.get("mcp_servers") or {}), models)


def _is_in_dotenv(variable: str, caller: Caller) -> bool:
    """Codex adds this file to its environment, except for names that start with CODEX_."""
    with suppress(OSError):
        text = Path(program.home(caller), ".env").read_text("utf-8-sig", "replace")
        return variable in _HAS_A_VALUE.findall(text) and not variable.upper().startswith("CODEX_")
    return False


async def _models(server: AppServer, config: Json) -> dict[str, list[str]] | None:
    with suppress(Refused):
        listed = await server.call("model/list", includeHidden=True)
        own: dict[str, list[str]] = {config["model"]: []} if config["model"] else {}
        return own | {
            one["model"]: [level["reasoningEffort"] for level in one["supportedReasoningEfforts"]]
            for one in listed["data"]
        }
    return None
