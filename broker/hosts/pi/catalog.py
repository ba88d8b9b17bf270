"""The models and tools that a Pi has, to check an agent against before anything starts."""

import json
import subprocess
from dataclasses import replace
from typing import Any, NamedTuple

from broker.background import run_program
from broker.caller import Caller
from broker.hosts.pi import program
from broker.hosts.pi.inheritance import Start
from broker.hosts.probes import Probes
from mailbus.errors import Refused
from mailbus.text import one_line

_REMEMBER_SECONDS = 5  # Long enough for a fan-out to share one probe.


class Catalog(NamedTuple):
    tools: list[str]
    models: list[str]
    usable_models: list[str]
    model: str | None  # The one that it has chosen.


_probes = Probes[Catalog](_REMEMBER_SECONDS)


def at_hand(caller: Caller, start: Start) -> Catalog | None:
    """A Pi parent's own, if its delegate will have the same."""
    if start.is_like_caller and "usable_models" in caller.facts:
        return _from_facts(caller.facts | {"model": caller.model})
    return None


async def of(caller: Caller, start: Start) -> Catalog:
    """A Pi parent's own, or else what a Pi started just to ask says."""
    if known := at_hand(caller, start):
        return known
    # A project's own extensions count only where a Pi parent has trusted them.
    is_trusted = caller.host == "pi" and caller.trusted
    asker = replace(
        caller, cwd=caller.cwd if is_trusted else caller.home, env=caller.env | start.env
    )
    args = [*start.command, "--extension", program.PROBE, "--print", "--no-session"]
    args.append("--approve" if is_trusted else "--no-approve")
    folder = program.config_folder(caller)
    paths = [f"{folder}/models.json", f"{folder}/settings.json"]
    return await _probes.ask(asker, args, paths, lambda: _probe(args, asker))


async def _probe(args: list[str], caller: Caller) -> Catalog:
    try:
        done = await run_program(args, cwd=caller.cwd, env=caller.env, timeout=45)
    except subprocess.TimeoutExpired:
        raise Refused("Pi did not say which models it has within 45 s.") from None
    for line in done.stdout.splitlines():
        if line.startswith('{"catalog":'):
            return _from_facts(json.loads(line)["catalog"])
    raise Refused(f"Pi could not list its models: {one_line(done.stderr[-400:], 400)}")


def _from_facts(facts: dict[str, Any]) -> Catalog:
    return Catalog(facts["tools"], facts.get("models", []), facts["usable_models"], facts["model"])
