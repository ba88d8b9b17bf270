"""Holds and reply ledgers: the first release's open whole, and a damaged one costs only itself."""

import asyncio
import json

import pytest

from mailbus import Mailbox
from tests.mail.session import Session

# As the first release wrote them.
HOLD = '{"version": 1, "hold": "result", "from": "worker"}'
LEDGER = (
    '{"version": 1, "owed": {"held-1": ["peer", "request", true]}, "unsent": [{"id": '
    '"01a2d714-c97c-7000-ad16-704030a661af", "from": "me", "to": "peer", "kind": "reply", '
    '"hops": 0, "in_reply_to": ["ask-1"], "status": "stopped", "ts": "2027-01-02T15:46:33.468Z", '
    '"body": "The user stopped this run before it answered."}], "awaiting": {"out-1": "peer"}, '
    '"read": 2}'
)


def changed(record, **fields):
    return json.dumps(json.loads(record) | fields)


def store_as(path, record):
    path.parent.mkdir(parents=True)
    path.write_text(record)


def read_past_a_hold(root, record):
    store_as(root / ".mailbus/holds/me/task", record)
    Mailbox("worker").answer("me", ["task"], "result", status="done")
    Mailbox("peer").send("me", "other")
    warnings = []
    return [mail.envelope.body for mail in Mailbox("me", warn=warnings.append).receive()], warnings


def assert_set_aside(root, record, warnings):
    [kept], [warning] = (root / ".mailbus/damaged").iterdir(), warnings
    assert kept.read_text() == record and str(kept) in warning


@pytest.mark.parametrize("record", [HOLD, changed(HOLD, unknown=1)])
def test_a_sound_hold_holds(mail_root, record):
    assert read_past_a_hold(mail_root, record) == (["other"], [])


@pytest.mark.parametrize(
    "record",
    [HOLD[:25], "", "[]", '{"version": 1}', changed(HOLD, hold=[]), changed(HOLD, **{"from": 7})],
)
def test_a_damaged_hold_leaves_its_reply_as_ordinary_mail(mail_root, record):
    bodies, warnings = read_past_a_hold(mail_root, record)
    assert bodies == ["result", "other"]
    assert_set_aside(mail_root, record, warnings)


def test_a_newer_hold_keeps_only_its_own_reply_back(mail_root):
    bodies, [warning] = read_past_a_hold(mail_root, changed(HOLD, version=2))
    assert bodies == ["other"] and "newer mailbus" in warning


def run_with_a_ledger(root, record):
    store_as(root / ".mailbus/sessions/me.json", record)

    async def main():
        me = Session()
        footer = me.mail.footer
        Mailbox("peer").send("me", "question", id="new-1")
        await me.read_all()
        me.mail.settle("done", "answer")
        return footer, [reply.in_reply_to for reply in await me.mail.send_answers()], me.warnings

    return asyncio.run(main())


@pytest.mark.parametrize("record", [LEDGER, changed(LEDGER, unknown=1)])
def test_a_sound_ledger_opens_whole(mail_root, record):
    answered = [("ask-1",), ("held-1", "new-1")]
    assert run_with_a_ledger(mail_root, record) == ("✉ 2 read · 1 awaiting", answered, [])


@pytest.mark.parametrize(
    "record",
    [
        LEDGER[:150],
        changed(LEDGER, read="2"),
        changed(LEDGER, owed=[]),
        changed(LEDGER, owed={"a": ["../x", "ask", False]}),
        changed(LEDGER, unsent=[{"id": "a"}]),
        changed(LEDGER, awaiting=None),
    ],
)
def test_a_session_with_a_damaged_ledger_still_answers(mail_root, record):
    _, answered, warnings = run_with_a_ledger(mail_root, record)
    assert answered == [("new-1",)]
    assert_set_aside(mail_root, record, warnings)
