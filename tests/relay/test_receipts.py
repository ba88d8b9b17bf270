"""The sender's and the receiver's decisions, over a server that loses and repeats messages."""

import random
from collections import Counter
from itertools import count, islice

import pytest

from mailbus.relay.journal import Journal
from mailbus.relay.receipts import Entry, Intake, SendQueue


class Pair:
    """Two relays and a server. Each step is as far as a relay can get before it is killed."""

    def __init__(self, chance):
        self.chance, self.runs = chance, count()
        self.outbox, self.sent, self.inbox, self.deliveries = set(), [], [], Counter()
        self.sent_journal, self.taken_journal = [], []
        self.there, self.back, self.history = [], [], []
        self.restart_sender()
        self.restart_receiver()

    def restart_sender(self):
        self.queue, self.frame, self.is_stored = SendQueue(str(next(self.runs))), None, False
        for tag in sorted(self.outbox):
            self.queue.add(tag)
        self.queue.restore(self.sent_journal)
        self.probe(has_just_joined=True)

    def restart_receiver(self):
        self.intake = Intake(self.taken_journal, spare=self.chance.choice([0, 3, 1000]))

    def write(self):
        self.sent.append(tag := f"{len(self.sent):04}")
        self.outbox.add(tag)
        self.queue.add(tag)

    def send(self):
        if self.frame is None:
            if tags := list(islice(self.queue.unsent(), self.chance.randint(1, 3))):
                self.frame, self.is_stored = (self.queue.heading(), tags), False
                self.sent_journal += tags
        elif not self.is_stored:
            self.there.append(self.frame)
            self.history.append(self.frame)
            self.is_stored = True
        else:
            self.queue.mark_stored(*self.frame)
            self.sent_journal += self.frame[1]
            self.frame = None

    def probe(self, has_just_joined=False):
        if probe := self.queue.probe(has_just_joined=has_just_joined):
            self.there.append(probe)

    def receive(self, is_killed=False):
        if not self.there:
            return
        if isinstance(message := self.there[0], Entry):
            self.intake.hand_back(message)
        elif (new := self.intake.admit(*message)) is not None:
            self.deliveries.update(new)
            self.inbox += [tag for tag in new if tag not in self.inbox]  # As a Maildir does.
            if is_killed:
                self.restart_receiver()
                return
            self.intake.mark_delivered(*message)
            self.taken_journal += new
        del self.there[0]

    def confirm(self):
        if receipt := self.intake.next_receipt():
            self.back.append(receipt)

    def read_receipt(self):
        if self.back:
            self.outbox -= set(self.queue.take_receipt(self.back.pop(0)))

    def lose(self):
        if stored := self.chance.choice([self.there, self.back]):
            del stored[self.chance.randrange(len(stored))]

    def repeat(self):
        if stored := self.chance.choice([self.there, self.back]):
            index = self.chance.randrange(len(stored))
            stored.insert(index, stored[index])

    def replay(self):
        self.there[:0] = self.history[self.chance.randint(0, len(self.history)) :][:4]

    def kill_while_receiving(self):
        self.receive(is_killed=True)

    def compact(self):
        self.sent_journal, self.taken_journal = self.queue.as_journal(), self.intake.as_journal()

    def cut_journals(self):
        for journal in (self.sent_journal, self.taken_journal):
            del journal[self.chance.randint(0, len(journal)) :]
        self.restart_sender()
        self.restart_receiver()

    def settle(self):
        for step in (self.send, self.receive, self.confirm, self.read_receipt):
            for _ in range(3 * len(self.sent) + len(self.there) + len(self.back) + 3):
                step()


WORK = ["write", "send", "send", "send", "receive", "confirm", "read_receipt"] * 3 + ["probe"]
LOSSES = ["lose", "lose", "restart_sender", "restart_receiver", "compact"]
WORSE = ["repeat", "replay", "kill_while_receiving", "cut_journals"]


@pytest.mark.parametrize("faults", [LOSSES, LOSSES + WORSE], ids=["losses", "all faults"])
def test_mail_arrives_once_and_in_order_whatever_happens(faults):
    for seed in range(400):
        pair = Pair(chance := random.Random(seed))
        for step in chance.choices(WORK + faults, k=200):
            getattr(pair, step)()
            assert pair.inbox == pair.sent[: len(pair.inbox)], seed
            assert pair.outbox >= set(pair.sent[len(pair.inbox) :]), seed
        for _ in range(4):
            pair.settle()
            pair.probe()
        assert (pair.inbox, pair.outbox) == (pair.sent, set()), seed
        if faults is LOSSES:  # Then it needs no Maildir to know a repeat, so `prune` may run.
            assert set(pair.deliveries.values()) <= {1}, seed


def test_nothing_is_sent_twice_to_a_node_that_is_away_or_slow():
    pair = Pair(random.Random(0))
    for _ in range(20):
        pair.write()
        for _ in range(3):
            pair.send()
        pair.restart_sender()
    pair.settle()
    pair.settle()
    assert [tag for _, tags in pair.history for tag in tags] == pair.inbox == pair.sent


def test_many_complaints_about_one_gap_start_one_round():
    pair = Pair(random.Random(0))
    for _ in range(10):
        pair.write()
        for _ in range(3):
            pair.send()
    del pair.there[0]
    for _ in range(100):
        for step in ("receive", "confirm", "read_receipt", "send", "send", "send"):
            getattr(pair, step)()
    assert (pair.inbox, sum(len(tags) for _, tags in pair.history)) == (pair.sent, 20)


def test_a_restart_keeps_the_order_of_sending_over_that_of_names():
    queue = SendQueue("run")
    for tag in "abcd":
        queue.add(tag)
    queue.restore(["gone", "c", "c", "a"])
    assert (queue.heading().after, list(queue.unsent())) == ("c", ["a", "b", "d"])


def test_a_journal_stays_short_and_outlasts_damage(tmp_path):
    path, intake = tmp_path / "journal", Intake(["kept"])
    journal = Journal(str(path))
    for _ in range(30):
        journal.add(["old"] * 1000, intake)
    assert len(journal.read()) < 12_000 and journal.read()[0] == "kept"
    path.write_bytes(b"\xff\0cut")
    journal.add(["new"], intake)
    assert journal.read()[-1] == "new"
