"""Launching Pi."""

import os
from collections.abc import Collection
from dataclasses import replace
from fnmatch import filter as matching

from broker.agents.agent import Agent
from broker.caller import Caller
from broker.delegation.spec import LaunchSpec
from broker.hosts.base import MAIL_TOOLS, PARENTS_TOOLS, Host
from broker.hosts.findings import version_in
from broker.hosts.pi import catalog, program
from broker.hosts.pi.connection import PiConnection
from broker.rpc.wire import Peer
from broker.session.connection import HostConnection
from mailbus.errors import Refused, suggest

LEVELS = ("off", "minimal", "low", "medium", "high", "xhigh", "max")
_OTHER_HOSTS_NAMES = {"glob": "find", "multiedit": "edit", "shell": "bash"}


class PiHost(Host):
    name = "pi"
    identity_variables = (
        *("AI_AGENT", "PI_CODING_AGENT", "PI_SESSION_ID", "PI_SESSION_FILE"),
        *("PI_PROVIDER", "PI_MODEL", "PI_REASONING_LEVEL"),
    )

    def agent_folder(self, caller: Caller) -> str:
        return f"{program.config_folder(caller)}/agents"

    def review(self, agent: Agent, caller: Caller) -> Agent:
        if caller.host == self.name:
            return _translated(agent, caller.facts["tools"])
        # An unknown name may be an extension's tool, which only `check` can find out.
        return _translated(agent, catalog.BUILT_IN_TOOLS, lenient=True)

    async def check(self, agent: Agent, caller: Caller) -> Agent:
        pi = _program(caller)
        agent = self.review(agent, caller)
        named = {*(agent.tools or ()), *(agent.exclude_tools or ())}
        if not agent.model and named <= {*catalog.BUILT_IN_TOOLS, *MAIL_TOOLS}:
            return agent
        known = await catalog.of(caller, pi)
        if agent.model and agent.model not in known.usable_models:
            if agent.model in known.models:
                raise Refused(f"Pi has no credentials for {agent.model}. Use /login in Pi.")
            same_id = [one for one in known.usable_models if one.endswith(f"/{agent.model}")]
            hint = suggest(same_id[0] if same_id else agent.model, same_id or known.usable_models)
            raise Refused(f"Pi has no model {agent.model!r:.100}. Write it as provider/id.{hint}")
        return _translated(agent, known.tools)

    def command(self, spec: LaunchSpec, caller: Caller) -> tuple[list[str], dict[str, str]]:
        delegation = spec.delegation
        if spec.session_file and os.path.exists(spec.session_file):
            args = ["--session", spec.session_file]
        else:
            args = ["--session-id", delegation.id]
        args += ["--name", delegation.name, "--append-system-prompt", spec.prompt_file]
        args += ["--approve" if spec.limits.trusted_by == self.name else "--no-approve"]
        chosen = {
            "--model": delegation.model,
            "--thinking": delegation.thinking,
            "--tools": ",".join(delegation.tools or ()),
            "--exclude-tools": ",".join(delegation.exclude_tools or ()),
        }
        args += [word for flag, value in chosen.items() if value for word in (flag, value)]
        if delegation.tools == ():
            args.append("--no-tools")
        args, env = program.with_mailbus(_program(caller), args)
        env["PI_CODING_AGENT_DIR"] = program.config_folder(caller)
        if sessions := caller.env.get("PI_CODING_AGENT_SESSION_DIR"):
            env["PI_CODING_AGENT_SESSION_DIR"] = caller.path(sessions)
        return args, env

    def connection(self, peer: Peer, version: str) -> HostConnection:
        if version_in(version) < program.OLDEST:
            oldest = ".".join(map(str, program.OLDEST))
            raise Refused(f"This is Pi {version}, and mailbus needs {oldest} or later. Update Pi.")
        return PiConnection(self.name, peer, version)


def _program(caller: Caller) -> list[str]:
    if caller.host == "pi":
        return list(caller.facts["program"])
    return [caller.require("pi", program.MISSING)]


def _translated(agent: Agent, tools: Collection[str], *, lenient: bool = False) -> Agent:
    """Pi only warns of a bad level and ignores an unknown tool in silence, so we check both."""
    if agent.thinking and agent.thinking not in LEVELS:
        hint = suggest(agent.thinking, LEVELS)
        raise Refused(f"Pi has no thinking level {agent.thinking!r:.40}.{hint}")
    known = [*tools, *catalog.BUILT_IN_TOOLS, *MAIL_TOOLS, *PARENTS_TOOLS]
    by_lower_case = {name.lower(): name for name in known} | _OTHER_HOSTS_NAMES

    def meanings(name: str) -> list[str]:
        if "(" in name:
            raise Refused(f"Pi cannot limit a tool to some uses, as {name!r:.80} asks.")
        found = matching(known, name) or [by_lower_case.get(name.lower(), "")]
        if lenient and ("*" in name or not found[0]):
            return [name]
        if not found[0]:
            raise Refused(f"Pi has no tool {name!r:.80}.{suggest(name, known)}")
        return found

    def names(typed: tuple[str, ...] | None) -> tuple[str, ...] | None:
        return typed and tuple(dict.fromkeys(one for name in typed for one in meanings(name)))

    return replace(agent, tools=names(agent.tools), exclude_tools=names(agent.exclude_tools))


HOST = PiHost()
