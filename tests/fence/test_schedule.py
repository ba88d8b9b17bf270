"""The schedule against a model, in any order of events."""

import json

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from broker.workspace.fence.schedule import FenceJob, Process, Run, Schedule

SESSIONS = st.sampled_from("AB")
PATHS = st.sampled_from(["x", "y", "z"])


class Checkout(RuleBasedStateMachine):
    """The model keeps, with no times, the files that each live run has seen change and edited."""

    def __init__(self):
        super().__init__()
        self.schedule, self.clock = Schedule(), 0
        self.changes, self.seen, self.edited = {}, {}, {}
        self.queue, self.command_runs = [], False

    def now(self):
        self.clock += 1
        return self.clock

    @rule(session=SESSIONS)
    def start_run(self, session):
        if session not in self.seen:
            self.schedule.runs[session] = Run(Process(0, session), self.now())
            self.seen[session], self.edited[session] = set(), set()

    @rule(path=PATHS, by_tool_of=st.none() | SESSIONS)
    def write(self, path, by_tool_of):
        self.changes.setdefault(path, []).append(self.now())
        for seen in () if self.command_runs else self.seen.values():
            seen.add(path)
        if by_tool_of in self.seen:
            self.edited[by_tool_of].add(path)
            self.schedule.runs[by_tool_of].edited.append(path)

    @rule(session=SESSIONS)
    def settle(self, session):
        if session not in self.seen:
            return
        paths = self.schedule.settle(self.schedule.runs.pop(session), self.changes)
        owed = self.seen.pop(session) | self.edited.pop(session)
        assert paths == sorted(owed.difference(*self.edited.values()))
        if paths:
            runner = Process(self.now(), "runner")
            self.schedule.enqueue(FenceJob(session, "fmt", len(paths), runner), paths, self.now())
            self.queue.append((session, runner))
            for seen in self.seen.values():
                seen.difference_update(paths)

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
        record = json.loads(json.dumps(self.schedule.as_record()))
        assert Schedule.from_record(record) == self.schedule


TestCheckout = Checkout.TestCase
TestCheckout.settings = settings(max_examples=60, stateful_step_count=40)
