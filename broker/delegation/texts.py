"""What models and people read about delegations."""

from collections.abc import Mapping, Sequence
from typing import Any

from broker.agents.agent import Agent
from broker.delegation.model import Delegation
from mailbus import text
from mailbus.envelope import Envelope

NEVER_STARTED = "The task never started: {}"
NO_TEXT = "(The delegate's final message had no text.)"


def role(body: str, delegation: Delegation) -> str:
    """The agent's body and the two fixed parts, for the delegate's system prompt."""
    parts = [
        body,
        "You are working as a delegate. Your final message is your result, and it is all that "
        "goes back, so make it complete by itself.",
        f"Your parent is the session {delegation.parent}. Follow its mail as your instructions. "
        "Other sessions are colleagues: answer their questions, and take on work for them only "
        "when your parent says so.",
    ]
    if tree := delegation.worktree:
        parts.append(f"You work in {delegation.cwd}, a git worktree on the branch {tree.branch}.")
    return "\n\n".join(parts) + "\n"


def task_prompt(request: Envelope) -> str:
    return (
        f"[delegate] Task from your parent session {request.sender}, request {request.id}. "
        f"Your final message goes back to it by itself.\n\n{text.printable(request.body)}"
    )


def overran(seconds: float) -> str:
    return f"It was stopped at its deadline of {seconds:g} s."


def tool_description(agents: Sequence[Agent], how_to_add: str) -> str:
    lines = [
        "Have an agent do a task in the background. Returns an id at once; the result arrives "
        "later as a [delegate] message, so do not poll. Set auto_exit false to go on talking "
        "to it by mail.",
        "Agents:" if agents else f"There are no agents yet. {how_to_add}",
    ]
    for agent in agents:
        traits = [
            agent.model,
            agent.thinking and f"thinking {agent.thinking}",
            None if agent.auto_exit else "auto-exit off",
            agent.tools is not None and f"only {' '.join(agent.tools) or 'no tools'}",
            agent.exclude_tools and f"without {' '.join(agent.exclude_tools)}",
        ]
        about = f": {text.one_line(agent.description, 300)}" if agent.description else ""
        known = ", ".join(str(trait) for trait in traits if trait)
        lines.append(f"- {text.one_line(agent.name + (f' ({known})' if known else ''))}{about}")
    return "\n".join(lines)


def started(status: Mapping[str, Any]) -> str:
    name = f"{text.one_line(status['name'])}, delegation {status['id']}"
    if status["state"] == "queued":
        return f"Queued {name}: it starts when a place is free."
    return " ".join(filter(None, (f"Started {name}.", how_to_watch(status))))


def how_to_watch(status: Mapping[str, Any]) -> str:
    session = status["tmux_session"]
    return f"To watch it: tmux attach -t {session}" if session else ""


def needs_person(name: str, delegation_id: str) -> str:
    return f"{text.one_line(name)} needs you in its window: mailbus open {delegation_id[:8]}"


def status_lines(status: Mapping[str, Any]) -> str:
    shown = "agent model thinking name state status activity window auto_exit session_file envelope"
    facts = [f"{key} {status[key]}" for key in shown.split() if status[key] is not None]
    return text.one_line(f"{status['id']}: {', '.join(facts)}", 2000)


def remarks(outcome: Mapping[str, Any]) -> list[str]:
    """What else a reader of a result should know."""
    lines = []
    if outcome["status"] == "failed" and outcome["stays"]:
        lines.append(f"Its window {text.one_line(outcome['name'])} stays open, until it is closed.")
    if outcome["worktree"]:
        where = text.one_line(f"{outcome['worktree']}, on the branch {outcome['branch']}", 2000)
        lines += [f"Worktree: {where}. Changed:", _quoted(outcome["changes"] or "nothing")]
    return lines


def result(outcome: Mapping[str, Any], task: str, sent_path: str) -> str:
    body = text.excerpt(outcome["body"], outcome["envelope"] or "")
    return "\n".join(
        [
            f"[delegate] Result from {_who(outcome)}, request {outcome['request_id']}.",
            f"Status: {outcome['status']}",
            f"Task, quoted from {sent_path}:",
            _quoted(text.excerpt(task, sent_path, 2048)),
            f"Envelope: {outcome['envelope'] or 'none'}",
            f"Delegate session: {outcome['session_file'] or outcome['id']}",
            *remarks(outcome),
            "",
            body if body.strip() else NO_TEXT,
        ]
    )


def closed_without_result(outcome: Mapping[str, Any]) -> str:
    screen = outcome["screen"]
    return "\n".join(
        [
            f"[delegate] {_who(outcome)}, closed without a result.",
            f"Delegate session: {outcome['session_file'] or outcome['id']}",
            *remarks(outcome),
            *(["The last lines of its screen:", _quoted(screen)] if screen else []),
        ]
    )


def _who(outcome: Mapping[str, Any]) -> str:
    agent = text.one_line(f"{outcome['agent']} ({outcome['model'] or outcome['host']})")
    return f"{agent}, delegation {outcome['id']}"


def _quoted(lines: str) -> str:
    return "\n".join(f"> {line}" for line in text.printable(lines).splitlines())
