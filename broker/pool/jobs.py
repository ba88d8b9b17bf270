"""The tasks that this node's workers have taken. Each runs as an ordinary local delegation.

A job is recorded before it is claimed, and removed once its answer is in the outbox. One whose
worker has died is ended by `sweep`, and never started again.
"""

import os
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from typing import Any

from broker.api.shell import Shell
from broker.delegation.records import UnknownDelegation
from mailbus import files, ids, system
from mailbus.envelope import compose
from mailbus.mailbox import Mailbox
from mailbus.relay.offers import VANISHED
from mailbus.store import Store


@dataclass
class PoolJob:
    pool: str
    agent: str
    key: str  # The delegation's id on its parent's node.
    parent: str
    request_id: str
    hops: int
    local_id: str | None = None
    token: str = field(default_factory=lambda: os.urandom(6).hex())  # Also its label here.
    answer_id: str = field(default_factory=ids.new_id)  # Fixed, so that it is answered once.
    pid: int = field(default_factory=os.getpid)
    started: str | None = field(default_factory=lambda: system.start_time(os.getpid()))


class PoolJobRunner:
    """One job's record, its delegate and its answer. Its calls block."""

    def __init__(self, store: Store, job: PoolJob) -> None:
        self._job, self._path = job, store.own("jobs", job.token)
        self._mailbox = Mailbox(f"worker-{job.pool}", store.root)
        self._shell = Shell(self._mailbox)

    def record(self) -> None:
        files.write_record(self._path, asdict(self._job))

    def forget(self) -> None:
        files.remove(self._path)

    def start(self, task: str, caller: dict[str, Any]) -> None:
        asked = {
            "agent": self._job.agent,
            "task": task,
            "label": self._job.token,
            "auto_exit": True,
        }
        status = self._shell.call(
            self._mailbox.address, "delegate", asked=asked, caller=caller, attend=False
        )
        self._job.local_id = status["id"]
        self.record()

    def wait(self, seconds: float) -> dict[str, Any]:
        """Its `outcome`, or else its status as `waiting`."""
        answer: dict[str, Any] = self._ask("wait", ids=[self._id()], seconds=seconds, attend=False)
        return answer

    def answer(self, status: str | None, body: str) -> None:
        """Send the result. With no status, say that there will be none."""
        job = self._job
        reply = compose(
            job.key,
            job.parent,
            body,
            kind="reply",
            in_reply_to=(job.request_id,),
            status=status or "failed",
            hops=job.hops,
            id=job.answer_id,
        )
        self._mailbox.post([reply if status else reply._replace(extra={VANISHED: True})])

    def pass_on(self, outcome: dict[str, Any]) -> None:
        self.answer(outcome["status"], outcome["body"] or outcome["screen"] or "")

    def end(self) -> None:
        """Close its delegate, even a failed one: nobody here is watching that window."""
        with suppress(UnknownDelegation):
            self._ask("close", id=self._id())
        self.forget()

    def _id(self) -> str:
        # By its label, if the worker died before it learned the id.
        return self._job.local_id or self._shell.find(f"{self._job.agent}-{self._job.token}").id

    def _ask(self, name: str, **args: Any) -> Any:
        return self._shell.persist(self._mailbox.address, name, **args)


def sweep(store: Store) -> None:
    """End the jobs of workers that have died, and tell their parents."""
    folder = store.own("jobs")
    if not files.names_in(folder):
        return
    with files.locked(folder):
        for name in files.names_in(folder):
            fields = files.read_record(f"{folder}/{name}")
            if fields and not system.is_running(fields["pid"], fields["started"]):
                _wind_up(PoolJobRunner(store, PoolJob(**fields)))


def _wind_up(runner: PoolJobRunner) -> None:
    outcome = None
    with suppress(UnknownDelegation):
        outcome = runner.wait(0).get("outcome")
    if outcome:
        runner.pass_on(outcome)
    else:
        runner.answer(None, "Its worker ended.")
    runner.end()
