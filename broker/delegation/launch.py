"""Everything before a process starts: the checks, the prompt, the command and the environment."""

import os
import re
import time
import uuid
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from msgspec import structs

from broker import power
from broker.agents import choice
from broker.agents.agent import Agent
from broker.agents.roster import Found, Roster
from broker.caller import Caller
from broker.delegation import consent, texts
from broker.delegation.model import Delegation, Limits, Source
from broker.delegation.protocol import Delegate
from broker.delegation.records import Records, Report
from broker.delegation.spec import Hosts, Launch, LaunchSpec
from broker.placements import tmux
from broker.placements.place import MARK_VARIABLE, Order
from broker.rpc import endpoint
from broker.workspace import worktree
from broker.workspace.tree import Worktree
from mailbus import settings, text
from mailbus.envelope import check_body
from mailbus.errors import Refused
from mailbus.relay import names
from mailbus.store import Store

MAX_DEADLINE = 365 * 86400

_LABEL = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,31}")
_NOT_INHERITED = re.compile(
    "TMUX|TMUX_PANE|STY|WINDOW|WINDOWID|TERM|TERMCAP|TERM_PROGRAM.*|TERM_SESSION_ID|COLUMNS|LINES"
    "|(ITERM|KITTY|WEZTERM|ALACRITTY|GHOSTTY|ZELLIJ).*|GPG_TTY|SSH_TTY|PWD|OLDPWD|SHLVL|_"
    "|MAILBUS_(ADDRESS|ADDRESS_FROM|PROMPT_FILE|SOCKET|MODEL|THINKING)|PI_DELEGATE_(PARENT|AUTO_EXIT)"
    f"|{MARK_VARIABLE}"
)
_FOR_A_POOLS_PARENT_TO_CHOOSE = ("agent", "task", "on", "label")


@dataclass
class Plan:
    """How to start a delegate. It has the caller's environment, so it lives only in memory."""

    launch: Launch
    order: Order
    caller: Caller

    def limit(self) -> int:
        """Read afresh, so that a change reaches tasks that are queued already."""
        try:
            return self.caller.settings.max_delegates
        except Refused:
            return settings.Settings().max_delegates


class Draft(NamedTuple):
    delegation: Delegation
    prompt: str = ""
    notices: tuple[str, ...] = ()


class Planner:
    """Nothing here changes anything, and each method raises Refused with the reason."""

    def __init__(self, store: Store, records: Records, hosts: Hosts, parent: str) -> None:
        self._store, self._records, self._hosts, self._parent = store, records, hosts, parent

    async def draft(self, asked: Delegate, caller: Caller, *, is_typed: bool) -> Draft:
        """`is_typed` says that the person typed this launch, and no model asked for it."""
        check_task(asked.task)
        _check_options(asked)
        key = str(uuid.uuid4())
        blank = Delegation(
            key,
            self._parent,
            asked.agent,
            f"{asked.agent}-{asked.label or key[:8]}",
            host="pool",
            cwd="",
            created_at=time.time(),
            checkout=settings.checkout_of(caller.cwd),
        )
        if asked.on:
            return Draft(structs.replace(blank, pool=_checked_pool(asked, caller, is_typed)))
        found = Roster(self._hosts, caller).find(asked.agent)
        agent = await self._checked_agent(found, asked, caller)
        host = self._hosts.get(agent.host)
        given = power.Consent(found.is_own, found.is_trusted, is_typed)
        limits = power.to_pass_on(caller.power, given, agent.host)
        tree, cwd = await self._workplace(blank, agent, asked, caller)
        if tree and limits.read_only and not given.covers_this_launch:
            raise Refused("This session may only read, so it cannot make a branch and a worktree.")
        limits = consent.parents_power(limits, tree)
        if limits.sandbox and not power.is_inside(os.path.realpath(cwd), limits.sandbox):
            raise Refused(
                f"This session is sandboxed, so its delegates work inside {limits.sandbox}."
            )
        agent, has_session = host.confine(agent, limits, cwd, caller), host.has_session
        delegation = structs.replace(
            blank,
            host=agent.host,
            cwd=cwd,
            has_session=has_session,
            auto_exit=agent.auto_exit if asked.auto_exit is None else asked.auto_exit,
            model=agent.model,
            thinking=agent.thinking,
            tools=agent.tools,
            exclude_tools=agent.exclude_tools or None,
            command=agent.command,
            source=Source(
                agent.path, found.is_own, needs_trust=bool(found.doubt and found.is_trusted)
            ),
            host_keys=agent.host_keys,
            power=agent.power,
            deadline=asked.deadline,
            worktree=tree,
        )
        consent.check(delegation, caller.power, given)
        prompt = texts.role(agent.body, delegation) if has_session else agent.body
        return Draft(delegation, prompt, agent.notices)

    def limits_of(self, caller: Caller, delegation: Delegation) -> Limits:
        """A parent's trust covers its own folder, and that folder in a worktree."""
        folder = delegation.origin
        is_trusted = caller.trusted and os.path.realpath(folder) == os.path.realpath(caller.cwd)
        return Limits(caller.host if is_trusted else None)

    async def check_can_take_up(self, delegation: Delegation, caller: Caller) -> None:
        """The agent is the stored one, so a file that has been edited since changes nothing."""
        agent = Agent(
            delegation.agent,
            self._records.path(delegation.id, "prompt.md"),
            body="",
            host=delegation.host,
            model=delegation.model,
            thinking=delegation.thinking,
            tools=delegation.tools,
            exclude_tools=delegation.exclude_tools,
            command=delegation.command,
            host_keys=delegation.host_keys,
        )
        await self._hosts.get(delegation.host).check_credentials(agent, caller)

    async def plan(self, delegation: Delegation, caller: Caller, limits: Limits) -> Plan:
        """How to start a delegate, or to reopen one that has quit."""
        host, identity = self._hosts.get(delegation.host), self._hosts.identity_variables()
        inherited = {
            name: value
            for name, value in caller.env.items()
            if not _NOT_INHERITED.fullmatch(name) and name not in identity
        }
        if program := caller.which("tmux"):
            target = await tmux.locate(program, caller.env, inherited)
        elif host.has_session:
            raise Refused(f"A {host.name} delegate needs tmux 3.0 or later, which is not on PATH.")
        else:
            target = None
        report = self._records.report_of(delegation.id) or Report()
        prompt_file = self._records.path(delegation.id, "prompt.md")
        spec = LaunchSpec(delegation, prompt_file, limits, report.session_file)
        args, own_env = host.command(spec, caller)
        env = inherited | own_env
        env |= {
            "PWD": delegation.cwd,
            "PI_DELEGATE_PARENT": delegation.parent,
            "PI_DELEGATE_AUTO_EXIT": "1" if delegation.auto_exit else "0",
            "MAILBUS_ROOT": self._store.root,
            "MAILBUS_ADDRESS": delegation.id,
            "MAILBUS_PROMPT_FILE": prompt_file,
            MARK_VARIABLE: delegation.id,
        }
        if host.has_session:
            env["MAILBUS_SOCKET"] = endpoint.socket_path(self._store, delegation.id)
        log = self._records.path(delegation.id, "screen.log")
        command = self.first_command(delegation)
        order = Order(delegation.id, delegation.name, command, delegation.cwd, log, target)
        return Plan(Launch(delegation.agent, args, env), order, caller)

    def first_command(self, delegation: Delegation) -> list[str]:
        socket = endpoint.socket_path(self._store, self._parent)
        return [*self._hosts.get(delegation.host).first_program(), socket]

    def for_launcher(self, delegation: Delegation, plan: Plan) -> dict[str, Any]:
        return {
            "id": delegation.id,
            "args": self._hosts.get(delegation.host).wrap([str(arg) for arg in plan.launch.args]),
            "env": {str(name): str(value) for name, value in plan.launch.env.items()},
            "cwd": delegation.cwd,
            "root": self._store.root,
            "in_pane": plan.order.tmux is not None,
            "broker": endpoint.python_module("broker"),
        }

    async def _checked_agent(self, found: Found, asked: Delegate, caller: Caller) -> Agent:
        agent = replace(
            found.agent,
            model=None if asked.model == "inherit" else asked.model or found.agent.model,
            thinking=asked.thinking.lower() if asked.thinking else found.agent.thinking,
        )
        try:
            return await choice.checked(self._hosts, agent, caller)
        except Refused as refusal:
            raise Refused(f"{agent.name} ({agent.path}) cannot be started: {refusal}") from None

    async def _workplace(
        self, blank: Delegation, agent: Agent, asked: Delegate, caller: Caller
    ) -> tuple[Worktree | None, str]:
        """Its worktree, if it is to have one, and its folder."""
        folder = caller.path(asked.cwd or ".")
        if not os.path.isdir(folder) or not os.access(folder, os.X_OK):
            raise Refused(f"The folder {folder!r:.300} does not exist, or cannot be entered.")
        if not (asked.worktree or agent.worktree):
            return None, folder
        branch = (
            asked.worktree
            or f"{re.sub(r'[^A-Za-z0-9]+', '-', agent.name).strip('-') or 'agent'}-{blank.id[:8]}"
        )
        path = self._store.own("worktrees", blank.id)
        return await worktree.plan(branch, path, replace(caller, cwd=folder))


def check_task(task: str) -> None:
    if not check_body(task).strip():
        raise Refused("The task is empty. Say what the delegate is to do.")


def _check_options(asked: Delegate) -> None:
    if asked.label and not _LABEL.fullmatch(asked.label):
        raise Refused(
            f"{asked.label!r:.60} cannot be a label. Use up to 32 letters, digits, '_' or '-', "
            "starting with a letter or digit."
        )
    if asked.cwd and asked.worktree:
        raise Refused("Give cwd or worktree, not both.")
    if asked.deadline is not None and not 0 < asked.deadline <= MAX_DEADLINE:
        raise Refused("The deadline must be a number of seconds above 0, and at most a year.")


def _checked_pool(asked: Delegate, caller: Caller, is_typed: bool) -> str:
    for name, value in structs.asdict(asked).items():
        is_so_anyway = value in (None, "") or (name == "auto_exit" and value)
        if name not in _FOR_A_POOLS_PARENT_TO_CHOOSE and not is_so_anyway:
            raise Refused(f"A pool takes only an agent, a task and a label. Leave out {name}.")
    if caller.power.is_limited and not is_typed:
        raise Refused(
            "This session has limits that a pool cannot apply, so its delegates work on this "
            "machine. The person can use a pool by typing /delegate."
        )
    if not asked.agent or asked.agent != text.one_line(asked.agent):
        raise Refused(f"{asked.agent!r:.80} cannot be an agent's name.")
    return names.check_name(asked.on or "", "pool")
