"""Which mail a session holds for its person's approval, and what becomes of it. No processes."""

import asyncio
import functools
import os
import random

import pytest

from mailbus import Mailbox, hooks, presence, system
from mailbus.envelope import compose
from mailbus.errors import Refused
from mailbus.session.operations import MailOperations
from tests.mail.session import Session

READ_ONLY = {"read_only": True}


@pytest.fixture(autouse=True)
def _in_a_world(world):
    pass


def in_a_loop(test):
    return functools.wraps(test)(lambda **arguments: asyncio.run(test(**arguments)))


def opened(address, power):
    session = Session(address)
    session.mail.set_power(power)
    session.mail.publish()
    return session


async def typed(session, line):
    [command] = MailOperations(session.mail).commands()
    return await command.handler(line)


def code_of(session):
    [held] = session.mail.gate.remind()
    return held.code


def replies_to(address):
    return [(mail.status, mail.body) for mail, _ in Mailbox(address).peek()]


@pytest.mark.parametrize(
    ("sender", "receiver", "excess"),
    [
        (READ_ONLY, {}, "can write"),
        (READ_ONLY, {"asks": "changes"}, "can write"),
        ({"asks": "commands"}, {}, "can act without asking"),
        ({"sandbox": "/a"}, {"sandbox": "/b"}, "can write outside /a"),
        ({"denied": ["webfetch"]}, READ_ONLY, "can use webfetch"),
        ({"read_only": "yes"}, READ_ONLY, "cannot be read"),
        ({"sandbox": "relative"}, {"sandbox": "/b"}, "cannot be read"),
        (READ_ONLY, READ_ONLY, None),
        ({"asks": "commands"}, {"asks": "changes"}, None),
        ({"sandbox": "/a"}, {"sandbox": "/a/b"}, None),
        ({"host": "pi", "mode": {"any": "thing"}}, {}, None),
        ({}, READ_ONLY, None),
    ],
)
@in_a_loop
async def test_mail_is_held_if_its_receiver_can_do_more(sender, receiver, excess):
    me, other = opened("me", receiver), opened("other", sender)
    heard = []
    me.bus.on(hooks.INBOUND, heard.append)
    other.bus.emit(hooks.SEND, hooks.Send("me", "do it"))
    assert await me.read_all() == ([] if excess else ["do it"])
    await asyncio.sleep(0)
    assert len(heard) == (0 if excess else 1)
    assert [excess in one and "> do it" in one for one in me.notices] == [True] * bool(excess)


@in_a_loop
async def test_a_flood_holds_up_nothing_and_makes_one_notice():
    me, other = opened("me", {}), opened("other", READ_ONLY)
    other.mailbox.post([other.mailbox.draft("me", f"number {n}") for n in range(200)])
    Mailbox().send("me", "from the person")
    assert await me.read_all() == ["from the person"]
    await asyncio.sleep(0)
    assert len(me.notices) == 1 and "197 more" in me.notices[0]
    assert me.mail.footer.endswith("200 held")
    await typed(me, "--allow all")
    assert await me.read_all() == [f"number {n}" for n in range(200)]
    assert "held" not in me.mail.footer
    for folder in ("held", "decided"):
        assert not os.listdir(me.mailbox.store.own(folder, "me"))


@in_a_loop
async def test_an_approval_covers_one_message_and_a_wrong_code_changes_nothing():
    me, other = opened("me", {}), opened("other", READ_ONLY)
    other.mailbox.send("me", "first")
    await me.read_all()
    code = code_of(me)
    other.mailbox.send("me", "second")
    await me.read_all()
    for line in (f"--allow {code} nonsense", "--allow", f"--alow {code}"):
        with pytest.raises(Refused):
            await typed(me, line)
    assert await me.read_all() == []
    assert await typed(me, f"--allow {code}") == f"Allowed request {code}."
    assert await me.read_all() == ["first"]
    assert code_of(me) in await typed(me, "")


@pytest.mark.parametrize(
    ("kind", "statuses"), [("request", ["failed"]), ("ask", ["stopped", "failed"]), ("message", [])]
)
@in_a_loop
async def test_declined_mail_is_answered_and_reaches_nobody(kind, statuses):
    me, other = opened("me", {}), opened("other", READ_ONLY)
    heard = []
    me.bus.on(hooks.INBOUND, heard.append)
    other.mailbox.send("me", "do it", kind=kind)
    await me.read_all()
    await typed(me, f"--decline {code_of(me)}")
    assert await me.read_all() == heard == replies_to("me") == []
    assert [status for status, _ in replies_to("other")] == statuses


@in_a_loop
async def test_the_sending_model_is_told_at_once():
    me, other = opened("me", {}), opened("other", READ_ONLY)
    for tool in ("session_mail_send", "session_mail_ask"):
        call = asyncio.create_task(other.call(tool, to="me", message="do it"))
        while not call.done():
            assert await me.read_all() == []
            await other.read_all()
            await asyncio.sleep(0.001)
        assert "awaits approval" in call.result().text


@in_a_loop
async def test_only_a_reply_to_what_was_asked_of_its_sender_passes():
    me, other = opened("me", {}), opened("other", READ_ONLY)
    asked, told = me.mailbox.send("other", "well?"), me.mailbox.send("other", "fyi", kind="message")
    elsewhere = me.mailbox.send("third", "well?", create=True)
    for request_id in ("nothing", told.id, elsewhere.id):
        other.mailbox.answer("me", [request_id], "forged", status="done")
    other.mailbox.reply(asked, "real")
    assert await me.read_all() == ["real"]
    assert len(me.mail.gate) == 3


@in_a_loop
async def test_tasks_and_typed_lines_are_never_held():
    me, other = opened("me", {}), opened("other", READ_ONLY)
    other.bus.emit(hooks.SEND, hooks.Send("me", "a task", task=True))
    await typed(other, "me typed by hand")
    assert await me.read_all() == ["a task", "typed by hand"]


@in_a_loop
async def test_a_change_of_power_judges_again_what_the_model_has_not_had():
    me, other = opened("me", READ_ONLY), opened("other", READ_ONLY)
    me.conversation.typed()
    me.conversation.started()
    other.mailbox.send("me", "waits out the run")
    assert await me.read_all() == []
    other.mailbox.send("me", "just claimed")
    me.bus.scan()
    me.mail.set_power({})
    me.conversation.settled(stopped=False)
    assert await me.read_all() == []
    assert me.mail.footer == "✉ 2 held"
    me.mail.set_power(READ_ONLY)
    assert await me.read_all() == ["waits out the run", "just claimed"]
    assert not me.mail.gate.remind()


@in_a_loop
async def test_holds_and_decisions_outlast_the_session():
    me, other = opened("me", {}), opened("other", READ_ONLY)
    other.mailbox.send("me", "do it", kind="ask")
    await me.read_all()
    me.mail.close()
    me = opened("me", {})
    assert await me.read_all() == []
    assert len(replies_to("other")) == 1
    me.mail.gate.decide([code_of(me)], "allowed")
    me.mail.close()
    assert await opened("me", {}).read_all() == ["do it"]


@pytest.mark.parametrize("power", [{"session": "me", **READ_ONLY}, "text", None, [1]])
@in_a_loop
async def test_mail_from_another_node_is_held_too(power):
    me = opened("me", {})
    me.mailbox.post([compose("far@node", "me", "do it")._replace(extra={"power": power})])
    assert await me.read_all() == []
    await asyncio.sleep(0)
    assert "from far@node" in me.notices[0]


def test_a_sessions_shell_carries_its_limits_as_they_stand(world, monkeypatch):
    store, host = Mailbox().store, os.getppid()
    around = presence.Presence("around", host, system.start_time(host), power=READ_ONLY)
    presence.publish(store, around)
    presence.publish(store, presence.Presence("free", os.getpid(), system.start_time(os.getpid())))
    monkeypatch.setenv("MAILBUS_ADDRESS", "free")

    def power_sent_by(mailbox):
        draft = mailbox.draft("inbox", "hi", create=True)
        mailbox.post([draft._replace(extra={"mine": 1})])
        [arrived] = [one.envelope for one in Mailbox("inbox", mailbox.store.root).receive()]
        assert arrived.extra["mine"] == 1
        return arrived.extra.get("power")

    script = Mailbox("anyone")
    for mailbox in (script, Mailbox(), Mailbox("user"), Mailbox("around", world.path / "other")):
        assert power_sent_by(mailbox) == {**READ_ONLY, "session": "around"}
    presence.publish(store, around._replace(power={"asks": "changes"}))
    assert power_sent_by(script)["asks"] == "changes"
    presence.withdraw(store, "around")
    assert power_sent_by(script) and not power_sent_by(Mailbox("around"))


@pytest.mark.parametrize("seed", range(10))
@in_a_loop
async def test_in_any_order_nothing_is_lost_doubled_or_let_in_unasked(seed):
    chance, power = random.Random(seed), {}
    me, other = opened("me", power), opened("other", READ_ONLY)
    sent, shown, decided = [], [], {"allowed": set(), "declined": set()}
    for step in chance.choices(["send", "scan", "read", "power", "reopen", *decided], k=60):
        if step == "send":
            sent.append(other.mailbox.send("me", f"number {len(sent)}").body)
        elif step == "scan":
            await me.mail.catch_up()
        elif step == "read":
            shown += (new := await me.read_all())
            assert power == READ_ONLY or {*new} <= decided["allowed"]
        elif step == "power":
            me.mail.set_power(power := chance.choice([{}, {}, READ_ONLY]))
        elif step == "reopen":
            me.mail.close()
            me = opened("me", power)
        elif waiting := me.mail.gate.remind():
            [held] = me.mail.decide([chance.choice(waiting).code], step)
            decided[step].add(held.mail.body)
    me.mail.set_power(READ_ONLY)
    shown += await me.read_all()
    assert sorted([*shown, *decided["declined"]]) == sorted(sent)
    assert len(replies_to("other")) == len(decided["declined"])
