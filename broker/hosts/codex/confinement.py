"""Holds a Codex delegate to its file's limits and its parent's, and says which really hold."""

import os
from dataclasses import replace

from msgspec import structs

from broker.agents.agent import Agent
from broker.hosts.codex import file_keys, tools
from broker.hosts.codex.file_keys import FileKeys
from broker.hosts.codex.permissions import NARROWEST_FIRST, Mode, Sandbox, Workspace
from broker.power import Power

# Codex's sandbox protects these at the top of a workspace, but not as a workspace themselves.
_PROTECTED = {".git", ".codex", ".agents", ".aws"}


def confined(agent: Agent, parent: Power, cwd: str) -> Agent:
    agent = tools.without(agent, parent.denied)
    if parent.read_only:
        agent = _without_servers(agent)
    keys = file_keys.read(agent.host_keys)
    # A server runs outside the sandbox, and its tools may be approved in advance.
    has_own_servers = bool(keys.servers or tools.servers_in(agent.tools))
    mode = _mode(agent, keys, parent, os.path.realpath(cwd), has_own_servers)
    power = mode.power(cwd)
    holds = not has_own_servers
    return replace(
        agent,
        power=structs.replace(
            power,
            read_only=power.read_only and holds,
            asks=power.asks if holds and parent.asks != "never" else "never",
            sandbox=power.sandbox if holds and (parent.sandbox or mode.is_sealed) else None,
            denied=tuple(rule for rule in parent.denied if tools.lacks(agent, rule)),
        ),
    )


def _mode(agent: Agent, keys: FileKeys, parent: Power, cwd: str, has_own_servers: bool) -> Mode:
    given = Mode.of(parent)
    below = os.path.relpath(cwd, parent.sandbox or cwd)
    sandboxes: list[Sandbox | None] = [given.sandbox, keys.sandbox_mode]
    if tools.only_reads(agent) or _PROTECTED & {*below.lower().split(os.sep)}:
        sandboxes.append("read-only")
    sandbox = min(filter(None, sandboxes), key=NARROWEST_FIRST.index, default=None)
    # A Codex parent has the same rules and servers, except in a subfolder, where it may have
    # written Codex settings of its own.
    is_alike = parent.host == "codex" and below == "."
    is_sealed = sandbox == "read-only" or bool(parent.sandbox and not is_alike)
    approval = keys.approval_policy or given.approval
    if given.approval == "untrusted":
        approval = "untrusted"
    if is_sealed and not has_own_servers and (sandbox == "read-only" or approval != "untrusted"):
        approval = "never"  # Nothing that a person could approve would leave the sandbox.
    reviewer = keys.approvals_reviewer or given.reviewer
    workspace = keys.sandbox_workspace_write or given.workspace
    if parent.sandbox and workspace and given.workspace:
        workspace = _common(workspace, given.workspace)
    is_as_given = sandbox == given.sandbox and workspace == given.workspace
    return Mode(
        sandbox,
        approval,
        given.reviewer if parent.is_limited and reviewer != "user" else reviewer,
        workspace if sandbox != "read-only" and (parent.sandbox or not is_as_given) else None,
        given.profile,
        is_sealed=is_sealed or bool(given.profile and not is_as_given),
        lacks_servers=is_sealed or (parent.asks != "never" and not is_alike),
    )


def _common(one: Workspace, other: Workspace) -> Workspace:
    return Workspace(
        tuple(root for root in one.writable_roots if root in other.writable_roots),
        one.network_access and other.network_access,
        one.exclude_slash_tmp or other.exclude_slash_tmp,
        one.exclude_tmpdir_env_var or other.exclude_tmpdir_env_var,
    )


def _without_servers(agent: Agent) -> Agent:
    if not (agent.host_keys.get("mcp_servers") or tools.servers_in(agent.tools)):
        return agent
    notice = f"{agent.name} goes without its MCP servers, because this session may only read."
    return replace(
        agent,
        tools=agent.tools and tuple(one for one in agent.tools if not one.startswith(tools.MCP)),
        host_keys={key: value for key, value in agent.host_keys.items() if key != "mcp_servers"},
        notices=(*agent.notices, notice),
    )
