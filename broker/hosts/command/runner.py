"""A command agent's own broker: takes the task from the inbox, runs the program, and replies."""

import asyncio
import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress

from broker.delegation import texts
from broker.delegation.model import Delegation
from broker.delegation.records import Records, Report
from broker.hosts.command import program
from broker.placements import tmux
from mailbus import files, hooks
from mailbus.envelope import MAX_BODY
from mailbus.errors import MailbusError, Refused, explain
from mailbus.mailbox import Mailbox
from mailbus.provider import Provider


async def serve(args: list[str]) -> None:
    mailbox = Mailbox()
    records = Records(mailbox.store)
    if not (delegation := records.load(mailbox.address)):
        raise Refused("This process is no delegate.")
    bus = hooks.Bus(mailbox.warn)
    Provider(mailbox, bus, lambda envelope, _hold: envelope.id == delegation.task.request_id)
    bus.load_plugins()
    task = await _take_task(bus)
    records.save_report(delegation.id, Report("working"))

    ending = await _behind_the_fence(mailbox, lambda: _run(args, task, delegation, records))
    status, answer = _judge(ending, delegation, records)
    while True:
        reply = hooks.Reply(delegation.parent, [delegation.task.request_id], answer, status)
        bus.emit(hooks.REPLY, reply)
        if reply.envelope:
            break
        mailbox.warn(f"Could not send the result, and will retry: {reply.error}")
        await asyncio.sleep(2)

    if delegation.auto_exit and delegation.place and delegation.place.socket:
        with suppress(tmux.Unreachable):
            await tmux.keep_after_exit(delegation.place, delegation.id, False)
    if ending.overran:
        program.signal_group(signal.SIGKILL)


async def _take_task(bus: hooks.Bus) -> str:
    tasks: list[str] = []

    def take(inbound: hooks.Inbound) -> None:
        tasks.append(inbound.envelope.body)
        inbound.handled = True

    bus.on(hooks.INBOUND, take)
    for _ in range(100):
        if bus.scan() or tasks:
            break
        await asyncio.sleep(0.05)  # Another reader has its lock for the moment.
    if not tasks:
        raise Refused("The task is not in this delegate's inbox.")
    return tasks[0]


async def _behind_the_fence(mailbox: Mailbox, run: Callable[[], program.Ending]) -> program.Ending:
    """The program is one run: it starts at an open fence, and its result waits for the next."""
    from broker.workspace.fence.session import SessionFence

    fence = SessionFence(
        mailbox.store, cwd=os.getcwd(), env=os.environ, notify=mailbox.warn, on_change=lambda: None
    )
    fence.start()
    try:
        await fence.opened()
        await fence.run_started()
        fence.tool_called(read_only=False)
        ending = run()
        await fence.run_settled()
        await fence.opened()
    finally:
        await fence.close()
    return ending


def _run(args: list[str], task: str, delegation: Delegation, records: Records) -> program.Ending:
    deadline = delegation.deadline and (delegation.task.launched_at or 0) + delegation.deadline
    # Ctrl-C in the pane is for the program. We stay to report it.
    signal.signal(signal.SIGINT, lambda *_: None)
    try:
        output = records.path(delegation.id, "output")
        return program.run(args, task.encode(errors="replace"), output, deadline)
    except OSError as error:
        return program.Ending(None, explain(error), overran=False)


def _judge(ending: program.Ending, delegation: Delegation, records: Records) -> tuple[str, str]:
    """The result's status and body."""
    path, room = records.path(delegation.id, "output"), MAX_BODY
    output, size = "", 0
    with suppress(FileNotFoundError), open(path, "rb") as file:
        output, size = file.read(room).decode(errors="replace"), os.fstat(file.fileno()).st_size
    if ending.overran:
        problem = texts.overran(delegation.deadline or 0)
    elif ending.code is None:
        return "failed", f"The command could not be run: {ending.errors}"
    elif ending.code < 0:
        problem = f"The command was ended by signal {-ending.code}."
    else:
        problem = f"The command exited with code {ending.code}." if ending.code else ""
    parts = [problem, ending.errors and f"The end of its stderr:\n{ending.errors}"]
    answer = output
    if problem:
        answer = "\n\n".join(filter(None, [*parts, output and f"Its output:\n{output}"]))
    if size > room or len(answer.encode()) > room:
        too_long = f"Its output is over the limit of 16 MiB. The whole of it is in {path}"
        return "failed", "\n\n".join(filter(None, [*parts, too_long]))
    files.remove(path)
    return "failed" if problem else "done", answer


if __name__ == "__main__":
    try:
        asyncio.run(serve(sys.argv[1:]))
    except (MailbusError, OSError) as error:
        sys.exit(f"mailbus: {explain(error)}")
