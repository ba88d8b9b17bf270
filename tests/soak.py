"""Delegates and sends while brokers, delegates, readers and the tmux server are killed at random.

The seed fixes the choice of faults; their timing is the machine's. In the second half the broker
is spared, and so is one reader throughout, so that growth in either would show.
"""

import argparse
import json
import os
import random
import signal
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

from broker.delegation.records import Records
from broker.rpc.client import Client
from mailbus import Mailbox, Refused, system
from mailbus.store import Store
from tests.rig.model import Model
from tests.rig.pi import Pi
from tests.rig.world import World, until

FAULTS = ["delegate", "delegate", "delegate's broker", "broker", "broker", "tmux"]


def usage(pid):
    """Memory in MiB, descriptors and threads."""
    rss = subprocess.check_output(["ps", "-o", "rss=", "-p", str(pid)])
    if sys.platform != "linux":
        return int(rss) / 1024, 0, 0
    return int(rss) / 1024, *(len(os.listdir(f"/proc/{pid}/{part}")) for part in ("fd", "task"))


def assert_flat(early, late):
    # Threads come from a bounded pool, and a broker has a descriptor for each running delegate.
    for before, after, room in zip(early, late, (8, 20, 6), strict=True):
        assert after <= before + room, (early, late)


class MailSoak:
    def __init__(self, world, chance):
        self._world, self._chance = world, chance
        self._outputs, self.kills = [], 0
        Mailbox("sink", world.root).create()
        self._readers = [self._reader() for _ in range(3)]

    def _reader(self):
        self._outputs.append(path := self._world.path / f"read-{len(self._outputs)}")
        with open(path, "w") as output:
            command = ("mailbus", "scan", "--as", "sink", "--follow", "--json")
            return self._world.start(*command, stdout=output, stdin=None, stderr=None)

    def run(self, count):
        accepted, early = [], None
        while len(accepted) < count:
            lines = (json.dumps({"to": "sink", "body": "x" * 200}) + "\n") * min(500, count)
            (batch := self._world.path / "batch").write_text(lines)
            with open(batch) as stdin:
                sender = self._world.start("mailbus", "send", "--jsonl", stdin=stdin)
            printed = sender.stdout.readline()
            victim = self._chance.choice(["sender", 1, 2])
            process = sender if victim == "sender" else self._readers[victim]
            process.kill()
            self.kills += 1
            if victim != "sender":
                process.wait()
                self._readers[victim] = self._reader()
            accepted += (printed + sender.stdout.read()).split("\n")[:-1]
            sender.communicate()
            if early is None and len(accepted) >= count / 2:
                early = usage(self._readers[0].pid)
        until(lambda: not os.listdir(self._world.root / "sink/new"), "the inbox to drain")
        late = usage(self._readers[0].pid)
        read = [json.loads(line) for p in self._outputs for line in p.read_text().split("\n")[:-1]]
        assert not set(accepted) - {mail["id"] for mail in read}, "accepted mail was lost"
        unmarked = Counter(mail["id"] for mail in read if not mail.get("redelivered"))
        assert set(unmarked.values()) == {1}, "mail was doubled without a mark"
        assert_flat(early, late)
        repeats = len(read) - len({mail["id"] for mail in read})
        return {
            "accepted": len(accepted),
            "kills": self.kills,
            "marked repeats": repeats,
            "reader": [early, late],
        }


class DelegationSoak:
    def __init__(self, world, chance):
        self._world, self._chance = world, chance
        self._model = Model(world)
        pi = Pi(world, self._model)
        settings = json.loads((pi.folder / "settings.json").read_text())
        (pi.folder / "settings.json").write_text(
            json.dumps(settings | {"compaction": {"enabled": False}})
        )
        world.agent("echo", command=["sh", "-c", "sleep 0.2; cat"])
        world.agent("scout", "Look.")
        self._model.on("[delegate] Task", lambda request: request.new.rpartition("\n")[2])
        self._parent = pi.rpc()
        self._records = Records(Store(world.root), print)
        self._strangers = self._open_strangers()
        self.faults, self._deck = Counter(), []

    def _open_strangers(self):
        """Windows that are not ours, with the ids and the name that ours have had."""
        opened = (
            until(
                lambda: self._world.tmux(
                    "new-session", "-dPF#D", "-n", "echo-soak", "cat", check=False
                )
            )
            for _ in range(3)
        )
        return set(opened)

    def _check_strangers(self):
        alive = self._world.tmux("list-panes", "-aF#{?pane_dead,,#D}").split()
        assert self._strangers <= set(alive), "a stranger's window was killed"

    def _open(self):
        return list(
            filter(None, map(self._records.load, self._records.open_ids(self._parent.address)))
        )

    def _fault(self, spare_the_broker):
        # Dealt from a deck, so that even a short run has every kind.
        self._deck = self._deck or self._chance.sample(FAULTS, len(FAULTS))
        kind, pick = self._deck.pop(), self._chance.random()
        if kind == "broker" and spare_the_broker:
            return
        self.faults[kind] += 1
        brokers = self._world.brokers()
        parents = brokers.pop(self._parent.address, None)
        places = [one.place for one in self._open() if one.place]
        places = [place for place in places if system.is_running(place.pid, place.started)]
        with suppress(ProcessLookupError):
            if kind == "tmux":
                self._check_strangers()
                os.kill(int(self._world.tmux("display-message", "-p", "#{pid}")), signal.SIGKILL)
                self._strangers = self._open_strangers()
            elif kind == "broker" and parents:
                os.kill(parents, signal.SIGKILL)
            elif kind == "delegate's broker" and brokers:
                os.kill(list(brokers.values())[int(pick * len(brokers))], signal.SIGKILL)
            elif kind == "delegate" and places:
                os.killpg(places[int(pick * len(places))].pid, signal.SIGKILL)

    def _delegate(self, number):
        caller = {"cwd": str(self._world.project), "env": self._world.env}
        agent = "scout" if number % 20 == 0 else "echo"
        asked = {"agent": agent, "task": f"task-{number}", "label": "soak"}
        with (
            suppress(Refused),
            closing(Client(Store(self._world.root), self._parent.address)) as broker,
        ):
            broker.call("declarations")  # Returns once Pi has attached.
            return broker.call("delegate", asked=asked, caller=caller, attend=False)["id"]
        return None

    def run(self, count):
        tasks, early = {}, None
        while len(tasks) < count:
            until(lambda: sum(bool(one.unfinished) for one in self._open()) < 20, "a free place")
            if started := self._delegate(number := len(tasks)):
                tasks[started] = f"task-{number}"
            if self._chance.random() < 0.15:
                self._fault(spare_the_broker=len(tasks) >= count / 2)
            if early is None and len(tasks) >= count * 0.6:
                early = usage(until(lambda: self._world.brokers().get(self._parent.address)))
            del self._model.requests[:], self._parent.events[:]
        until(lambda: not self._open(), lambda: f"outcomes for {self._open()}")
        late = usage(self._world.brokers()[self._parent.address])
        self._check_strangers()
        assert_flat(early, late)
        return {
            "outcomes": self._check_outcomes(tasks),
            "faults": self.faults,
            "broker": [early, late],
        }

    def _check_outcomes(self, tasks):
        self._parent.wait_until_idle()
        headings = Counter(text.partition("\n")[0] for text in self._parent.shown())
        assert set(headings.values()) == {1}, "something was shown twice"
        shown, outcomes = "\n".join(headings), Counter()
        for delegation_id, text in tasks.items():
            task = self._records.load(delegation_id).task
            assert task.has_ended and delegation_id in shown, task
            outcomes[task.status or task.state] += 1
            if task.status == "done":
                with open(task.ending.envelope) as envelope:
                    assert json.load(envelope)["body"] == text
        assert not (self._world.root / ".mailbus/broker.log").read_text().count("Traceback")
        return outcomes


def soak(world, seed, delegations, messages):
    with ThreadPoolExecutor(2) as pool:
        work = pool.submit(DelegationSoak(world, random.Random(seed)).run, delegations)
        mail = pool.submit(MailSoak(world, random.Random(seed)).run, messages)
        return work.result() | mail.result()


if __name__ == "__main__":
    parser = argparse.ArgumentParser("scripts/soak", description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--delegations", type=int, default=1000)
    parser.add_argument("--messages", type=int, default=100_000)
    with World() as scratch:
        for name, value in soak(scratch, **vars(parser.parse_args())).items():
            print(f"{name}: {json.dumps(value)}")
