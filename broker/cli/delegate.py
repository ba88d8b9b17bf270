"""`delegate`, `resume`, `wait` and `close`."""

from collections.abc import Callable
from typing import Any

import click

from broker.api.shell import Shell
from broker.cli import shell as parent
from broker.cli.agents import complete_agent
from broker.cli.waiting import wait_and_print
from broker.delegation import parameters, texts
from broker.delegation.records import UnknownDelegation
from mailbus.cli import common
from mailbus.errors import Refused
from mailbus.mailbox import Mailbox

_LAUNCH_PATIENCE = 400.0  # A worktree of a large repository takes minutes.

_wait_option = click.option("--wait", is_flag=True, help="Wait for the answer and print that.")


def _launch_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(parameters.OPTIONS):
        flag, about = parameters.flag(option), f"{option.help}."
        if option.type == "boolean":
            both = f"{flag}/{parameters.flag(option, negated=True)}"
            command = click.option(both, default=None, help=about)(command)
        else:
            kind = common.Duration() if option.type == "number" else None
            metavar = parameters.PLACEHOLDERS[option.name]
            command = click.option(flag, type=kind, metavar=metavar, help=about)(command)
    return command


@click.command()
@click.argument("agent", shell_complete=complete_agent)
@click.argument("task", nargs=-1)
@_launch_options
@parent.agents_option
@_wait_option
@common.timeout_option
@common.json_option
@common.pass_mailbox
def delegate(
    mailbox: Mailbox,
    task: tuple[str, ...],
    agent_dirs: tuple[str, ...],
    wait: bool,
    timeout: float | None,
    as_json: bool,
    **asked: Any,
) -> None:
    """Have an agent do a task in its own window, and print the id.

    With - or no TASK, the task is read from standard input. Ctrl-C ends only the wait.

    \b
      mailbus delegate scout "Where is the config parsed?" --wait
      git diff | mailbus delegate reviewer - --label parser
    """
    _check_timeout(wait, timeout)
    asked["task"] = common.read_text(task, "task")
    shell, caller = Shell(mailbox), parent.caller(agent_dirs)
    status = shell.call(
        shell.address,
        "delegate",
        patience=_LAUNCH_PATIENCE,
        asked=asked,
        caller=caller,
        attend=wait,
    )
    _follow(shell, status, wait, timeout, as_json)


@click.command()
@click.argument("delegation_id", metavar="ID", shell_complete=parent.complete_id)
@click.argument("task", nargs=-1)
@_wait_option
@common.timeout_option
@common.json_option
@common.pass_mailbox
def resume(
    mailbox: Mailbox,
    delegation_id: str,
    task: tuple[str, ...],
    wait: bool,
    timeout: float | None,
    as_json: bool,
) -> None:
    """Give a delegate a further task, in the same conversation.

    It is reopened if it has quit. With - or no TASK, the task is read from standard input.
    """
    _check_timeout(wait, timeout)
    shell = Shell(mailbox)
    delegation = shell.find(delegation_id)
    status = shell.call(
        delegation.parent,
        "resume",
        patience=_LAUNCH_PATIENCE,
        id=delegation.id,
        task=common.read_text(task, "task"),
        caller=parent.caller(),
        attend=wait and delegation.parent == shell.address,
    )
    _follow(shell, status, wait, timeout, as_json)


@click.command()
@click.argument("ids", metavar="ID...", nargs=-1, required=True, shell_complete=parent.complete_id)
@click.option("--any", "any_one", is_flag=True, help="Print only the first to end.")
@common.timeout_option
@common.json_option
@common.pass_mailbox
def wait(
    mailbox: Mailbox, ids: tuple[str, ...], any_one: bool, timeout: float | None, as_json: bool
) -> None:
    """Wait for results, and print them in the order given.

    ID is a delegation's id, its first 8 characters, or its name. The exit code is 3 if any
    answer is not "done".
    """
    shell = Shell(mailbox)
    parents = {delegation.id: delegation.parent for delegation in map(shell.find, ids)}
    wait_and_print(shell, parents, timeout=timeout, as_json=as_json, any_one=any_one)


@click.command()
@click.argument("ids", metavar="[ID...]", nargs=-1, shell_complete=parent.complete_id)
@click.option("--all", "everything", is_flag=True, help="All of yours that run or have a window.")
@common.json_option
@common.pass_mailbox
def close(mailbox: Mailbox, ids: tuple[str, ...], everything: bool, as_json: bool) -> None:
    """End delegates and their windows. Their files stay."""
    if bool(ids) == everything:
        raise click.UsageError("Give ids, or --all.")
    shell = Shell(mailbox)
    chosen, unknown = [], []
    for typed in ids:
        try:
            delegation = shell.find(typed)
            chosen.append((delegation.parent, delegation.id))
        except UnknownDelegation as error:
            unknown.append(str(error))
    if everything and shell.records.ids_of(shell.address):
        chosen = [(shell.address, one) for one in shell.persist(shell.address, "closable")]
    for owner, delegation_id in chosen:
        common.remark(shell.persist(owner, "close", id=delegation_id))
        if as_json:
            common.write_json(shell.persist(owner, "status", ids=[delegation_id]))
    if unknown:
        raise Refused(" ".join(unknown))
    if not chosen:
        common.remark("There is nothing to close.")


def _check_timeout(wait: bool, timeout: float | None) -> None:
    if timeout is not None and not wait:
        raise click.UsageError("--timeout needs --wait. To stop the delegate too, use --deadline.")


def _follow(
    shell: Shell, status: dict[str, Any], wait: bool, timeout: float | None, as_json: bool
) -> None:
    if wait:
        wait_and_print(shell, {status["id"]: status["parent"]}, timeout=timeout, as_json=as_json)
    elif as_json:
        common.write_json([status])
    else:
        common.write_text(status["id"])
    if not wait and (status["state"] == "queued" or texts.how_to_watch(status)):
        common.remark(texts.started(status))
