"""The models and tools that a Pi has, to check an agent against before anything starts."""

import asyncio
import json
import subprocess
import time
from typing import Any, NamedTuple

from broker.background import run_program
from broker.caller import Caller
from broker.hosts.pi import program
from mailbus.errors import Refused
from mailbus.text import one_line

BUILT_IN_TOOLS = ("read", "bash", "edit", "write", "grep", "find", "ls")
_REMEMBER_SECONDS = 5  # Long enough for a fan-out to share one probe.


class Catalog(NamedTuple):
    tools: list[str]
    models: list[str]
    usable_models: list[str]


_probes: dict[str, tuple[float, asyncio.Task[Catalog]]] = {}


async def of(caller: Caller, pi: list[str]) -> Catalog:
    """A Pi parent's own, or else what a Pi started just to ask says."""
    if caller.host == "pi":
        return _from_facts(caller.facts)
    now, key = time.monotonic(), json.dumps([pi, caller.env], sort_keys=True)
    for stale in [k for k, (at, t) in _probes.items() if t.done() and now - at > _REMEMBER_SECONDS]:
        del _probes[stale]
    if key not in _probes:
        _probes[key] = now, asyncio.create_task(_probe(pi, caller))
    return await asyncio.shield(_probes[key][1])


async def _probe(pi: list[str], caller: Caller) -> Catalog:
    args = [*pi, "--extension", program.PROBE, "--print", "--no-session", "--no-approve"]
    try:
        done = await run_program(args, cwd=caller.home, env=caller.env, timeout=45)
    except subprocess.TimeoutExpired:
        raise Refused("Pi did not say which models it has within 45 s.") from None
    for line in done.stdout.splitlines():
        if line.startswith('{"catalog":'):
            return _from_facts(json.loads(line)["catalog"])
    raise Refused(f"Pi could not list its models: {one_line(done.stderr[-400:], 400)}")


def _from_facts(facts: dict[str, Any]) -> Catalog:
    return Catalog(facts["tools"], facts["models"], facts["usable_models"])
