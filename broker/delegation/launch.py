"""Everything before a window opens: the checks, the prompt, the command and the environment."""

import os
import re
import time
import uuid
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from broker import hosts
from broker.agents import roster
from broker.caller import Caller
from broker.delegation import texts
from broker.delegation.model import Delegation, Limits
from broker.delegation.records import Records, Report
from broker.delegation.spec import Launch, LaunchSpec
from broker.placements import tmux
from broker.rpc import endpoint
from broker.workspace import worktree
from mailbus.envelope import check_body
from mailbus.errors import Refused
from mailbus.settings import Settings
from mailbus.store import Store

MAX_DEADLINE = 365 * 86400

_LABEL = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,31}")
_NOT_INHERITED = re.compile(
    "TMUX|TMUX_PANE|STY|WINDOW|WINDOWID|TERM|TERMCAP|TERM_PROGRAM.*|TERM_SESSION_ID|COLUMNS|LINES"
    "|(ITERM|KITTY|WEZTERM|ALACRITTY|GHOSTTY|ZELLIJ).*|GPG_TTY|SSH_TTY|PWD|OLDPWD|SHLVL|_"
    "|MAILBUS_(ADDRESS|ADDRESS_FROM|PROMPT_FILE|SOCKET|MODEL|THINKING)|PI_DELEGATE_(PARENT|AUTO_EXIT)"
)


@dataclass
class Plan:
    """How to start a delegate. It has the caller's environment, so it lives only in memory."""

    launch: Launch
    target: tmux.Target | None
    caller: Caller

    @property
    def limit(self) -> int:
        """Read afresh, so that a change reaches tasks that are queued already."""
        try:
            return self.caller.settings.max_delegates
        except Refused:
            return Settings().max_delegates

    def for_launcher(self, delegation: Delegation) -> dict[str, Any]:
        host = hosts.get(delegation.host)
        return {
            "args": host.wrap([str(arg) for arg in self.launch.args]),
            "env": {str(name): str(value) for name, value in self.launch.env.items()},
            "cwd": delegation.cwd,
            "in_pane": self.target is not None,
            "broker": endpoint.python_module("broker") if host.has_session else None,
        }


class Prepared(NamedTuple):
    delegation: Delegation
    prompt: str
    plan: Plan


def check_task(task: str) -> None:
    if not check_body(task).strip():
        raise Refused("The task is empty. Say what the delegate is to do.")


def check_not_a_delegate(records: Records, address: str, caller: Caller) -> None:
    if records.load(address) or records.load(caller.env.get("MAILBUS_ADDRESS", "")):
        raise Refused("A delegate cannot delegate. Do the work here, or ask the parent.")


async def prepare(store: Store, parent: str, asked: dict[str, Any], caller: Caller) -> Prepared:
    """Check a new delegation, changing nothing."""
    check_task(asked["task"])
    check_options(asked)
    agent = roster.find(asked["agent"], caller)
    host = hosts.get(agent.host)
    inherits = caller.host == agent.host
    model = None if asked["model"] == "inherit" else asked["model"] or agent.model
    thinking = asked["thinking"].lower() if asked["thinking"] else agent.thinking
    agent = replace(
        agent,
        model=model or (caller.model if inherits else None),
        thinking=thinking or (caller.thinking if inherits else None),
    )
    try:
        agent = await host.check(agent, caller)
    except Refused as refusal:
        raise Refused(f"{agent.name} ({agent.path}) cannot be started: {refusal}") from None
    delegation_id = str(uuid.uuid4())
    delegation = Delegation(
        delegation_id,
        parent,
        agent.name,
        f"{agent.name}-{asked['label'] or delegation_id[:8]}",
        agent.host,
        _folder(asked["cwd"], caller),
        time.time(),
        agent.auto_exit if asked["auto_exit"] is None else asked["auto_exit"],
        agent.model,
        agent.thinking,
        None if agent.tools is None else list(agent.tools),
        list(agent.exclude_tools) if agent.exclude_tools else None,
        list(agent.command) if agent.command else None,
        asked["deadline"],
    )
    if asked["worktree"]:
        path = store.own("worktrees", delegation_id)
        delegation.worktree, delegation.cwd = await worktree.plan(asked["worktree"], path, caller)
    prompt = texts.role(agent.body, delegation) if host.has_session else agent.body
    return Prepared(delegation, prompt, await plan(store, delegation, caller))


async def plan(store: Store, delegation: Delegation, caller: Caller) -> Plan:
    """How to start a delegate, or to reopen one that has quit."""
    host, records = hosts.get(delegation.host), Records(store)
    identity = hosts.identity_variables()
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
    report = records.report_of(delegation.id) or Report()
    prompt_file = records.path(delegation.id, "prompt.md")
    limits = Limits(
        caller.host if _is_trusted(delegation, caller) else None,
        caller.workspace is not None,
        caller.host is not None and hosts.get(caller.host).is_read_only(caller),
    )
    spec = LaunchSpec(delegation, prompt_file, limits, report.session_file)
    args, own_env = host.command(spec, caller)
    env = inherited | own_env
    env |= {
        "PWD": delegation.cwd,
        "PI_DELEGATE_PARENT": delegation.parent,
        "PI_DELEGATE_AUTO_EXIT": "1" if delegation.auto_exit else "0",
        "MAILBUS_ROOT": store.root,
        "MAILBUS_ADDRESS": delegation.id,
        "MAILBUS_PROMPT_FILE": prompt_file,
    }
    if host.has_session:
        env["MAILBUS_SOCKET"] = endpoint.socket_path(store, delegation.id)
    return Plan(Launch(delegation.agent, args, env), target, caller)


def check_options(asked: dict[str, Any]) -> None:
    if asked["label"] and not _LABEL.fullmatch(asked["label"]):
        raise Refused(
            f"{asked['label']!r:.60} cannot be a label. Use up to 32 letters, digits, '_' or '-', "
            "starting with a letter or digit."
        )
    if asked["cwd"] and asked["worktree"]:
        raise Refused("Give cwd or worktree, not both.")
    if asked["deadline"] is not None and not 0 < asked["deadline"] <= MAX_DEADLINE:
        raise Refused("The deadline must be a number of seconds above 0, and at most a year.")


def _folder(typed: str | None, caller: Caller) -> str:
    folder = caller.path(typed or ".")
    if not os.path.isdir(folder) or not os.access(folder, os.X_OK):
        raise Refused(f"The folder {folder!r:.300} does not exist, or cannot be entered.")
    if caller.workspace:
        workspace = os.path.realpath(caller.workspace)
        if os.path.commonpath([os.path.realpath(folder), workspace]) != workspace:
            raise Refused(f"This session is sandboxed, so its delegates work inside {workspace}.")
    return folder


def _is_trusted(delegation: Delegation, caller: Caller) -> bool:
    """The parent's trust covers its own folder, and that folder in a worktree."""
    folder = delegation.cwd
    if tree := delegation.worktree:
        folder = os.path.join(tree.repository, os.path.relpath(folder, tree.path))
    return caller.trusted and os.path.realpath(folder) == os.path.realpath(caller.cwd)
