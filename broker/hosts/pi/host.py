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
from broker.hosts.pi import catalog, inheritance, program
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
        start = inheritance.start_for(caller, agent.model)
        agent = self.review(agent, caller)
        named = {*(agent.tools or ()), *(agent.exclude_tools or ())}
        if not agent.model and named <= {*catalog.BUILT_IN_TOOLS, *MAIL_TOOLS}:
            return agent
        known = await catalog.of(caller, start)
        if agent.model and agent.model not in known.usable_models:
            if agent.model in known.models:
                raise Refused(f"Pi has no credentials for {agent.model}. Use /login in Pi.")
            same_id = [one for one in known.usable_models if one.endswith(f"/{agent.model}")]
            hint = suggest(same_id[0] if same_id else agent.model, same_id or known.usable_models)
            raise Refused(f"Pi has no model {agent.model!r:.100}. Write it as provider/id.{hint}")
        return _translated(agent, known.tools)

    async def check_credentials(self, agent: Agent, caller: Caller) -> None:
        await self.check(agent, caller)
        known = await catalog.of(caller, inheritance.start_for(caller, agent.model))
        if not known.usable_models:
            raise Refused("Pi has no credentials for any model. Use /login in Pi.")

    def command(self, spec: LaunchSpec, caller: Caller) -> tuple[list[str], dict[str, str]]:
        delegation = spec.delegation
        if spec.session_file and os.path.exists(spec.session_file):
            args = ["--session", spec.session_file]
        else:
            args = ["--session-id", delegation.id]
        is_trusted = spec.limits.trusted_by == self.name
        args += ["--name", delegation.name, "--approve" if is_trusted else "--no-approve"]
        # A worktree may not have been made yet.
        folder = delegation.cwd if os.path.isdir(delegation.cwd) else delegation.origin
        for path in (*_users_addition(caller, folder, is_trusted), spec.prompt_file):
            args += ["--append-system-prompt", path]
        chosen = {
            "--model": delegation.model,
            "--thinking": delegation.thinking,
            "--tools": ",".join(delegation.tools or ()),
            "--exclude-tools": ",".join(delegation.exclude_tools or ()),
        }
        args += [word for flag, value in chosen.items() if value for word in (flag, value)]
        if delegation.tools == ():
            args.append("--no-tools")
        start = inheritance.start_for(caller, delegation.model)
        args, env = program.with_mailbus(start.command, args)
        env |= start.env
        env["PI_CODING_AGENT_DIR"] = program.config_folder(caller)
        if sessions := caller.env.get("PI_CODING_AGENT_SESSION_DIR"):
            env["PI_CODING_AGENT_SESSION_DIR"] = caller.path(sessions)
        return args, env

    def connection(self, peer: Peer, version: str) -> HostConnection:
        if version_in(version) < program.OLDEST:
            oldest = ".".join(map(str, program.OLDEST))
            raise Refused(f"This is Pi {version}, and mailbus needs {oldest} or later. Update Pi.")
        return PiConnection(self.name, peer, version)


def _users_addition(caller: Caller, cwd: str, is_trusted: bool) -> list[str]:
    """The one file that Pi would append to its prompt. Our flag stops it from looking."""
    folders = [*([f"{cwd}/.pi"] if is_trusted else []), program.config_folder(caller)]
    return list(filter(os.path.exists, (f"{one}/APPEND_SYSTEM.md" for one in folders)))[:1]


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
