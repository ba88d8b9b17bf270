"""Finding a caller's agents. Files are read at each call, so an edit needs no reload."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple, Protocol

from broker.agents import agent
from broker.agents.agent import Agent
from broker.caller import Caller
from mailbus import files, settings
from mailbus.errors import Refused, suggest


class AgentHost(Protocol):
    name: str
    keys: tuple[str, ...]

    def agent_folder(self, caller: Caller) -> str | None: ...
    def review(self, agent: Agent, caller: Caller) -> Agent: ...


class Hosts(Protocol):
    """What finding agents needs of `broker.hosts`."""

    NAMES: tuple[str, ...]
    DEFAULT: str
    PROJECT_FOLDERS: tuple[str, ...]

    def get(self, name: str) -> AgentHost: ...
    def owner_of(self, folder: str) -> str | None: ...


class _File(NamedTuple):
    path: str
    usual_host: str


def find(hosts: Hosts, name: str, caller: Caller) -> Agent:
    """One agent. A broken file is refused, and never gives way to a later folder's."""
    found = _files(hosts, caller)
    if name not in found:
        hint = suggest(name, found) or f" {how_to_add(caller)}"
        raise Refused(f"There is no agent {name!r:.80}.{hint}")
    return _load(hosts, name, found[name])


def load(hosts: Hosts, caller: Caller) -> tuple[list[Agent], list[str]]:
    """Every usable agent, and a warning for each file that was left out."""
    agents, warnings = [], []
    for name, file in sorted(_files(hosts, caller).items()):
        try:
            loaded = _load(hosts, name, file)
            with naming(file.path):
                agents.append(hosts.get(loaded.host).review(loaded, caller))
        except Refused as refusal:
            warnings.append(str(refusal))
    return agents, warnings


def names(hosts: Hosts, caller: Caller) -> list[str]:
    return sorted(_files(hosts, caller))


def how_to_add(caller: Caller) -> str:
    path = f"{settings.folder(caller.env)}/agents/NAME.md"
    return f"To add an agent, write its role in {path}."


@contextmanager
def naming(path: str) -> Iterator[None]:
    """Put an agent file's path on a refusal."""
    try:
        yield
    except Refused as refusal:
        raise Refused(f"{path} cannot be used: {refusal}") from None


def _load(hosts: Hosts, name: str, file: _File) -> Agent:
    with naming(file.path):
        return agent.load(name, file.path, file.usual_host, hosts.NAMES)


def _files(hosts: Hosts, caller: Caller) -> dict[str, _File]:
    found: dict[str, _File] = {}
    for folder, host in _folders(hosts, caller):
        usual_host = host or hosts.owner_of(folder) or caller.host or hosts.DEFAULT
        entries = files.names_in(folder) if os.path.isdir(folder) else []
        # Sorted, so that scout/AGENT.md comes before scout.md.
        for entry in sorted(entries):
            stem, extension = os.path.splitext(entry)
            if os.path.isdir(f"{folder}/{entry}"):
                name, path = entry, f"{folder}/{entry}/AGENT.md"
            elif extension.lower() == ".md" and stem.upper() != "README":
                name, path = stem, f"{folder}/{entry}"
            else:
                continue
            if os.path.isfile(path):
                found.setdefault(name, _File(path, usual_host))
    return found


def _folders(hosts: Hosts, caller: Caller) -> Iterator[tuple[str, str | None]]:
    """In order of precedence, each with the host that it belongs to if that is known."""
    for folder in map(caller.path, caller.agent_dirs):
        if not os.path.isdir(folder):
            raise Refused(f"The agent folder {folder} does not exist.")
        yield folder, None
    if caller.trusted:
        yield from ((caller.path(folder), None) for folder in hosts.PROJECT_FOLDERS)
    yield f"{settings.folder(caller.env)}/agents", None
    yield from ((caller.path(folder), None) for folder in caller.settings.agent_dirs)
    host = hosts.get(caller.host or hosts.DEFAULT)
    if own := host.agent_folder(caller):
        yield own, host.name
