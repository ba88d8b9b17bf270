"""The broker's side of the protocol, against a host that is slow, refuses or talks nonsense."""

import itertools

import pytest

from mailbus import Mailbox
from tests.rig.fake_host import NEVER, FakeHost, Late, Refusal
from tests.rig.world import PATIENCE, until

# The broker's waits, shortened. Its pauses between tries stay as they are.
IMPATIENT = """
def register(bus):
    from broker.session import connection, session
    from mailbus.session import conversation

    connection.PATIENCE = connection.SHOW_PATIENCE = conversation.WAKE_PATIENCE = 0.5
    connection.INSIST_FOR, session.MOST_REFUSALS = 5, 4
"""
FAULTS = [Refusal(), ["nonsense"], NEVER]
HELPER = {"id": "h", "kind": "helper"}


@pytest.fixture
def host(world):
    world.install_plugin(IMPATIENT)
    return start(FakeHost(world))


def start(host):
    """Only the world's own Python starts a broker that has its plugin."""
    python = host.world.path / "venv/bin/python"
    start_it = "from broker.rpc.client import *; import sys; start_broker(Store(), sys.argv[1])"
    host.world.run(python, "-c", start_it, host.address)
    return host.attach()


def ask(host, text):
    return Mailbox("peer").request(host.address, text, timeout=PATIENCE)


def next_mail(mailbox):
    return next(mailbox.receive(wait=True, timeout=PATIENCE)).envelope


def between_turns(world, work, said):
    """A host whose turn for a request has ended beside background work, and the one who asked."""
    host, peer = FakeHost(world, reply=None).attach(), Mailbox("peer")
    peer.send(host.address, "the question")
    host.wait_until_shown("the question")
    host.call("background", work=[work])
    host.call("settled", status="done", text=said)
    return host, peer


def assert_backs_off(times):
    gaps = [later - earlier for earlier, later in itertools.pairwise(times)]
    assert len(gaps) >= 3 and all(gap >= 0.19 * 2**n for n, gap in enumerate(gaps[:3])), gaps


@pytest.mark.parametrize("call", ["show", "inbound"])
def test_mail_gets_through_once_the_host_recovers(host, call):
    host.answers[call] += FAULTS
    assert ask(host, "the question").body == "ok"
    assert_backs_off(host.times(call))
    assert len(host.times(call)) == 4 and len(host.stored) == 1
    assert ask(host, "another").body == "ok"


def test_more_mail_does_not_hurry_a_host_that_refuses_quiet_mail(host):
    host.answers["show"] += [Refusal(), {"cannot_start": "not for quiet mail"}, None]
    sent = 0
    while len(host.times("show")) < 4 and sent < 100:
        Mailbox("peer").answer(host.address, ["unknown"], f"reply {sent}", status="done")
        until(lambda: len(host.times("inbound")) > sent)  # noqa: B023
        sent += 1
    until(lambda: len(host.stored) == sent)
    assert_backs_off(host.times("show"))
    assert "will be asked again: not today" in host.notices


@pytest.mark.parametrize("answer", [Late(), "started", "not-now"])
def test_a_turn_that_is_late_or_never_comes_costs_no_mail(host, answer):
    host.answers["show"].append(answer)
    assert ask(host, "the question").body == "ok"
    assert ask(host, "another").body == "ok"
    assert len(host.stored) == 2


def test_mail_is_shown_though_the_hosts_listeners_never_take_it(host):
    host.answers["inbound"] += [Refusal()] * 20
    assert ask(host, "the question").body == "ok"
    assert "did not hear of mail" in host.notices


@pytest.mark.parametrize("call", ["describe", "launch"])
def test_a_delegation_starts_once_the_host_recovers(world, host, call):
    world.agent("echo", command=["cat"])
    host.answers[call] += FAULTS
    started = host.call("tool", name="delegate", arguments={"agent": "echo", "task": "the echo"})
    assert "echo" in started["text"]
    host.wait_until_shown("Status: done")
    assert_backs_off(host.times(call))


def test_malformed_facts_are_refused_and_change_nothing(host):
    host.reply = None
    peer = Mailbox("peer")
    peer.send(host.address, "the question")
    host.wait_until_shown("the question")
    for call, args in [
        ("settled", {"status": "finished"}),
        ("settled", {"status": "done", "steps": [{"kind": "said", "text": 7}]}),
        ("background", {"work": [{"id": "x", "kind": "daemon"}]}),
        ("stored", {"keys": "one"}),
        ("needs_person", {"needed": "yes"}),
    ]:
        assert "malformed" in host.call(call, **args).text
    assert "no command" in host.call("command", name="nonsense", line="").text
    host.call("settled", status="done", text="The answer.")
    assert next_mail(peer).body == "The answer."


def test_a_run_between_turns_takes_mail_and_outlasts_its_broker(world):
    host, peer = between_turns(world, HELPER, "The report.")
    peer.send(host.address, "by the way", kind="message")
    host.wait_until_shown("by the way")
    assert [args["how"] for call, args, _ in host.calls if call == "show"] == ["wake", "wake"]
    host.call("settled", status="done", text="Noted, with thanks.")
    world.kill_broker(host.address)
    host.attach(work=[HELPER])
    assert not list(peer.receive())
    host.call("background", work=[])
    answer = next_mail(peer)
    assert answer.body == "The report.\n\nNoted, with thanks."
    assert not list(world.root.glob(".mailbus/runs/*"))


def test_mail_that_can_start_no_turn_does_not_fail_the_run_around_it(world):
    host, peer = between_turns(world, HELPER, "The report.")
    host.answers["show"].append({"cannot_start": "no room"})
    peer.send(host.address, "by the way", kind="message")
    host.wait_until_shown("by the way")
    host.call("background", work=[])
    answer = next_mail(peer)
    assert (answer.status, answer.body) == ("done", "The report.")


def test_a_conversation_that_is_cleared_while_a_helper_works_holds_its_request(world):
    host, peer = between_turns(world, HELPER, "I am waiting.")
    host.call("leaving", reason="clear")
    host.call("background", work=[])
    host.call("started")
    host.call("settled", status="done", text="Afresh.")
    body = next_mail(peer).body
    assert "took over" in body and body.endswith("\n\nAfresh.")


def test_a_host_that_quits_beside_its_server_answers_first(world):
    host, peer = between_turns(world, {"id": "j", "kind": "job"}, "It is up.")
    host.call("leaving", reason="quit")
    host.leave()
    assert next_mail(peer).body == "It is up."


def test_a_reloaded_adapter_does_not_end_a_run_whose_helper_it_has_forgotten(world):
    host, peer = between_turns(world, HELPER, "I am waiting.")
    host.attach()
    host.call("started")
    host.call("settled", status="done", text="Found.")
    assert next_mail(peer).body == "Found."


def test_an_adapter_from_before_an_upgrade_goes_on_and_its_person_is_told(world):
    host = FakeHost(world).attach(protocol=1)
    assert ask(host, "the question").body == "ok"
    assert "Reload or restart" in host.notices


def delegate(world, *options, reply="ok"):
    """A delegation whose program only stays alive, with a fake host to speak for it."""
    world.install_plugin(IMPATIENT)
    (program := world.bin / "pi").write_text("#!/bin/sh\nexec sleep 600\n")
    program.chmod(0o755)
    world.agent("scout", "Look.", host="pi")
    address = world.delegate("scout", "the job", *options)["id"]
    until(lambda: address in world.brokers(), "its broker")
    return FakeHost(world, address, reply)


def test_a_delegate_that_recovers_gets_its_task_and_quits(world):
    host = delegate(world)
    host.answers["show"] += FAULTS
    host.answers["quit"] += FAULTS
    assert world.outcome(host.attach().address)["body"] == "ok"
    until(lambda: len(host.times("quit")) == 4, lambda: host.calls)
    assert_backs_off(host.times("quit"))
    assert "yours now" not in host.notices


@pytest.mark.parametrize("answers", [[Refusal("no room")] * 4, [{"cannot_start": "no room"}]])
def test_a_task_that_its_host_will_not_take_fails(world, answers):
    host = delegate(world)
    host.answers["show"] += answers
    outcome = world.outcome(host.attach().address)
    assert outcome["status"] == "failed" and "no room" in outcome["body"]
    assert len(host.times("show")) == len(answers)


def test_a_held_task_needs_its_person_after_a_question_has_gone(world):
    host = delegate(world, reply=None).attach()
    host.wait_until_shown("the job")
    host.call("settled", status="done", steps=[{"kind": "tool"}, {"kind": "asked"}])
    world.wait_for_activity(host.address, "waiting-for-person")
    host.call("needs_person", needed=False)
    assert world.status(host.address)["activity"] == "waiting-for-person"


def test_the_deadline_ends_a_run_that_waits_for_a_helper(world):
    host = delegate(world, "--deadline", 5, reply=None).attach()
    host.wait_until_shown("the job")
    host.call("background", work=[HELPER])
    host.call("settled", status="done", text="I am waiting.")
    outcome = world.outcome(host.address)
    assert outcome["status"] == "failed"
    assert "deadline" in outcome["body"] and outcome["body"].endswith("I am waiting.")
