"""No lock that another process can hold stops an event loop, or another sender."""

import asyncio
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from mailbus import Mailbox, files, locks, reservations
from tests.mail.session import Session


def test_a_loop_goes_on_while_it_waits_for_a_lock(tmp_path):
    async def take():
        async with locks.held(str(tmp_path)):
            return "taken"

    async def main():
        with files.locked(str(tmp_path)):
            given_up, patient = asyncio.create_task(take()), asyncio.create_task(take())
            await asyncio.sleep(0)
            assert not patient.done()
            given_up.cancel()
        assert await patient == "taken"

    asyncio.run(main())
    with files.locked(str(tmp_path), wait=False):
        pass


def test_a_session_asks_and_answers_while_every_shared_lock_is_held(make_mailbox, mail_root):
    peer = make_mailbox("peer")

    async def main():
        me = Session()
        peer.send("me", "question", id="chosen")
        await me.read_all()
        me.mail.settle("done", "answer")
        await me.mail.send_answers()
        await me.ask("peer")

    with ExitStack() as stack:
        for folder in (".mailbus/retries", ".mailbus/names", "running"):
            stack.enter_context(files.locked(f"{mail_root}/{folder}"))
        stack.enter_context(reservations.reserved(peer.store.own("retries"), {b'"another"'}))
        asyncio.run(main())
    assert [mail.envelope.kind for mail in peer.receive()] == ["reply", "ask"]


def test_of_two_sessions_that_ask_each_other_one_is_refused(mail_root):
    async def main():
        one, two = Session("one"), Session("two")
        asks = await asyncio.gather(one.ask("two"), two.ask("one"))
        [refused] = [ask for ask in asks if ask.done()]
        assert "wait for ever" in str(refused.exception())

    asyncio.run(main())


SUSPENDED = """
import os, signal
from mailbus import Mailbox, system
system.sync_all = lambda _files: os.kill(os.getpid(), signal.SIGSTOP)
Mailbox().send("bob", "first try", id="job-1")
"""


@pytest.mark.parametrize("end", [signal.SIGCONT, signal.SIGKILL])
def test_a_suspended_sender_holds_up_only_its_own_id(world, end):
    Mailbox("bob").create()
    suspended = world.start(sys.executable, "-c", SUSPENDED)
    os.waitpid(suspended.pid, os.WUNTRACED)
    again = world.start("mailbus", "send", "bob", "second try", "--id", "job-1")
    world.mailbus("send", "bob", "other", "--id", "job-2")
    assert [mail.envelope.id for mail in Mailbox("bob").receive()] == ["job-2"]
    suspended.send_signal(end)
    assert again.wait() == 0
    body = "first try" if end == signal.SIGCONT else "second try"
    assert [mail.envelope.body for mail in Mailbox("bob").receive()] == [body]
    suspended.wait()
    assert not os.listdir(world.root / ".mailbus/retries")


def test_senders_that_race_with_the_same_ids_deliver_each_once(make_mailbox):
    alice, bob = make_mailbox("alice"), make_mailbox("bob")
    drafts = [alice.draft("bob", "x", id=f"job-{n}" if n % 2 else None) for n in range(120)]

    def send(size):
        for start in range(0, len(drafts), size):
            alice.post(drafts[start : start + size])

    read = []
    with ThreadPoolExecutor(5) as pool:
        senders = [pool.submit(send, size) for size in (1, 1, 2, 3, 7)]
        while not all(sender.done() for sender in senders):
            read += [mail.envelope.id for mail in bob.receive()]
    assert [sender.result() for sender in senders] == [None] * 5
    read += [mail.envelope.id for mail in bob.receive()]
    assert sorted(read) == sorted(draft.id for draft in drafts)
