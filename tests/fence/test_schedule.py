"""The schedule against a model, in any order of events."""

import json

import msgspec
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from broker.workspace.fence.schedule import LAST_ROUND, FenceJob, Process, Run, Schedule

SESSIONS = st.sampled_from("AB")
PATHS = st.sampled_from(["x", "y", "z"])


class Checkout(RuleBasedStateMachine):
    """The model keeps, with no times, the files that each live run has seen change and edited."""

    def __init__(self):
        super().__init__()
        self.schedule, self.clock = Schedule(), 0
        self.changes, self.seen, self.edited = {}, {}, {}
        self.queue, self.command_runs = [], False
        self.given = {}

    def now(self):
        self.clock += 1
        return self.clock

    def round_of(self, session, path):
        if not self.command_runs:
            return 0
        owner, runner = self.queue[0]
        given = self.given[runner]
        if owner == session and path in given:
            return LAST_ROUND + 1
        return given.get(path, min(given.values())) + 1

    @rule(session=SESSIONS)
    def start_run(self, session):
        if session not in self.seen:
            self.schedule.runs[session] = Run(Process(0, session), self.now())
            self.seen[session], self.edited[session] = {}, set()

    @rule(path=PATHS, by_tool_of=st.none() | SESSIONS)
    def write(self, path, by_tool_of):
        self.changes.setdefault(path, []).append(self.now())
        for session, seen in self.seen.items():
            seen[path] = min(self.round_of(session, path), seen.get(path, LAST_ROUND + 1))
        if by_tool_of in self.seen:
            self.edited[by_tool_of].add(path)
            self.schedule.runs[by_tool_of].edited.append(path)

    @rule(session=SESSIONS)
    def settle(self, session):
        if session not in self.seen:
            return
        rounds = self.schedule.settle(session, self.schedule.runs.pop(session), self.changes)
        owed = self.seen.pop(session) | dict.fromkeys(self.edited.pop(session), 0)
        in_use = set().union(*self.edited.values())
        assert rounds == {p: n for p, n in owed.items() if n <= LAST_ROUND and p not in in_use}
        if rounds:
            runner = Process(self.now(), "runner")
            job = FenceJob(session, "fmt", len(rounds), runner, rounds=rounds)
            self.schedule.enqueue(job, self.now())
            self.queue.append((session, runner))
            self.given[runner] = rounds
            for seen in self.seen.values():
                for path in rounds:
                    seen.pop(path, None)

    @precondition(lambda self: self.queue and not self.command_runs)
    @rule()
    def begin_command(self):
        self.schedule.active.began, self.command_runs = self.now(), True

    @precondition(lambda self: self.queue)
    @rule(killed=st.booleans())
    def end_command(self, killed):
        _, runner = self.queue.pop(0)
        self.command_runs = False
        if killed:
            self.schedule.forget_dead(lambda process: process != runner, self.now())
        else:
            self.schedule.finish(self.schedule.active, self.now())

    @rule(session=SESSIONS)
    def reset(self, session):
        self.schedule.drop_queued(session)
        stopped = self.schedule.request_stop(session)
        assert bool(stopped) == bool(self.queue and self.queue[0][0] == session)
        self.queue[1:] = [job for job in self.queue[1:] if job[0] != session]

    @invariant()
    def only_a_real_end_opens_the_fence(self):
        assert [(job.session, job.runner) for job in self.schedule.jobs] == self.queue
        assert (self.schedule.state == "open") == (not self.queue)

    @invariant()
    def survives_its_record(self):
        record = json.loads(json.dumps(msgspec.to_builtins(self.schedule)))
        assert msgspec.convert(record, Schedule) == self.schedule


TestCheckout = Checkout.TestCase
TestCheckout.settings = settings(max_examples=60, stateful_step_count=40)
