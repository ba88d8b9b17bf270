"""Launching Codex."""

import os
from contextlib import suppress
from dataclasses import replace
from typing import Any

from broker.agents.agent import Agent
from broker.caller import Caller
from broker.delegation.spec import LaunchSpec
from broker.hosts.base import Host
from broker.hosts.codex import program, tools
from broker.power import Power
from mailbus.errors import Refused, suggest


class CodexHost(Host):
    name = "codex"
    hides_drafts = True
    identity_variables = (
        *("CODEX_THREAD_ID", "CODEX_SESSION_ID", "CODEX_TOOL_CALL_ID", "CODEX_CI"),
        *("MAILBUS_ADDRESS_FROM", program.DESK),
    )

    def agent_folder(self, caller: Caller) -> str:
        return f"{program.home(caller)}/agents"

    def review(self, agent: Agent, caller: Caller) -> Agent:
        return tools.translated(agent)

    async def check(self, agent: Agent, caller: Caller) -> Agent:
        from broker.hosts.codex import probe

        agent = self.review(agent, caller)
        facts = await probe.of(caller, _program(caller))
        servers = [tools.plain(name) for name in facts.servers]
        for name in tools.servers_in(agent) - {*servers, "*"}:
            raise Refused(f"Codex has no MCP server {name!r:.80}.{suggest(name, servers)}")
        if agent.model and facts.models is not None:
            if agent.model not in facts.models:
                hint = suggest(agent.model, facts.models)
                raise Refused(f"Codex has no model {agent.model!r:.100}.{hint}")
            levels = facts.models[agent.model]
            if levels and agent.thinking and agent.thinking not in levels:
                known = ", ".join(levels)
                raise Refused(f"{agent.model} has no level {agent.thinking}. It has {known}.")
        return agent

    def confine(self, agent: Agent, parent: Power, cwd: str, caller: Caller) -> Agent:
        read_only = caller.facts.get("sandbox") == "readOnly"
        return replace(agent, power=Power(read_only, sandbox=parent.sandbox and cwd))

    def command(self, spec: LaunchSpec, caller: Caller) -> tuple[list[str], dict[str, str]]:
        from broker.hosts.codex import threads

        delegation, args = spec.delegation, [_program(caller)]
        if spec.session_file and os.path.exists(spec.session_file):
            args += ["resume", threads.id_in(spec.session_file)]
        tree = delegation.worktree
        if not threads.is_trusted(_config(caller), tree.repository if tree else delegation.cwd):
            # The screen asks for trust only if it is given a folder. It is given no trusted one,
            # because it would ask again about a worktree of a trusted repository.
            args += ["--cd", delegation.cwd]
        if delegation.model:
            args.append(f"--model={delegation.model}")
        env = {"CODEX_HOME": program.home(caller)} if caller.env.get("CODEX_HOME") else {}
        if delegation.power.sandbox:
            env[threads.SANDBOX_LIMIT] = (
                "read-only" if delegation.power.read_only else "workspace-write"
            )
        return args, env

    def wrap(self, args: list[str]) -> list[str]:
        return program.under_proxy(args)


def _config(caller: Caller) -> dict[str, Any]:
    import tomllib

    with suppress(OSError, ValueError), open(f"{program.home(caller)}/config.toml", "rb") as file:
        return tomllib.load(file)
    return {}


def _program(caller: Caller) -> str:
    return caller.require("codex", program.MISSING)


HOST = CodexHost()
