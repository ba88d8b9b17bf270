"""A real server loses mail that it has acknowledged."""

import shutil

from mailbus.envelope import compose
from mailbus.relay import frames, outbox
from tests.rig.nats import Node, Server
from tests.rig.world import until


def send_singly(server, node, *bodies, to="inbox@lab"):
    """Each in a frame of its own, while its recipient is away."""
    for body in bodies:
        before = server.stored()
        node.mailbox().send(to, body, kind="message")
        until(lambda before=before: server.stored() > before, lambda: node.relay.said)


def unread_once_confirmed(sender, receiver):
    store = sender.mailbox().store
    until(lambda: not outbox.count_waiting(store), lambda: sender.relay.said + receiver.relay.said)
    return [mail.body for mail, _ in receiver.mailbox("inbox").peek()]


def test_mail_and_a_bounce_outlast_the_store_under_the_shipped_configuration(world):
    server = Server(world, secure=True)
    desk, lab = Node(server, "desk").join(), Node(server, "lab")
    for to, body in (("inbox@lab", "first"), ("absent@lab", "refused"), ("inbox@lab", "second")):
        desk.mailbox().send(to, body)
    desk.relay.wait_for("Mail for lab waits on the server")
    desk.mailbus("prune", "--older-than=0")
    server.lose_store()
    lab.join("inbox")
    assert unread_once_confirmed(desk, lab) == ["first", "second"]
    assert "does not expose absent" in desk.receive("user")[0].body


def test_later_mail_waits_for_what_was_lost_before_it(server):
    desk, lab = Node(server, "desk").join(), Node(server, "lab")
    send_singly(server, desk, "a", "b", "c")
    desk.relay.kill()
    server.manage("delete_msg", 2)
    lab.join("inbox")
    until(lambda: server.manage("stream_info").state.first_seq > 3, "lab to have had them all")
    assert [mail.body for mail in lab.receive("inbox")] == ["a"]
    assert not list(lab.mailbox("inbox").peek())
    desk.relay.start()
    assert unread_once_confirmed(desk, lab) == ["b", "c"]


def test_a_lost_part_of_a_large_frame_comes_again(server):
    desk, lab = Node(server, "desk").join(), Node(server, "lab")
    desk.mailbox().send("inbox@lab", body := "x" * 2_500_000)
    until(lambda: server.stored() == 3, "its three parts")
    send_singly(server, desk, "after")
    server.manage("delete_msg", 2)
    assert unread_once_confirmed(desk, lab.join("inbox")) == [body, "after"]
    assert not lab.own("relay", "parts")


def test_a_lost_receipt_doubles_nothing_even_after_prune(server):
    desk, lab = Node(server, "desk").join(), Node(server, "lab")
    send_singly(server, desk, "once")
    desk.relay.kill()
    assert lab.join("inbox").receive("inbox")[0].body == "once"
    until(lambda: server.manage("stream_info").state.last_seq == 2, "the receipt")
    lab.relay.kill()
    lab.mailbus("prune", "--older-than=0")
    assert not list(lab.root.glob("inbox/cur/*"))
    server.lose_store()
    lab.relay.start()
    desk.relay.start()
    assert unread_once_confirmed(desk, lab) == []


def test_a_node_that_is_away_gets_no_copies_and_holds_up_nobody(server):
    desk, lab, shed = Node(server, "desk").join(), Node(server, "lab"), Node(server, "shed")
    shed.join("inbox")
    for body in "abc":
        send_singly(server, desk, body * 100_000)
        desk.mailbox().send("inbox@shed", body)
        assert shed.receive("inbox")[0].body == body
        until(lambda body=body: len(desk.own("outbox", "new")) == "abc".index(body) + 1, "shed")
        desk.relay.kill()
        before = server.manage("stream_info").state.last_seq
        desk.relay.start()
        until(lambda n=before: server.manage("stream_info").state.last_seq > n, "a probe")
    assert server.manage("stream_info").state.bytes < 310_000
    desk.relay.kill()
    assert [mail.body[0] for mail in lab.join("inbox").receive("inbox", 3)] == ["a", "b", "c"]


def test_a_parked_backlog_outlasts_prune_damage_and_the_store(server):
    desk, lab = Node(server, "desk"), Node(server, "lab")
    sender, bodies = desk.mailbox(), [str(number) for number in range(150)]
    sender.post([sender.draft("inbox@lab", body, kind="message") for body in bodies])
    desk.join()
    until(lambda: not desk.own("outbox", "new"), "the backlog to be parked")
    desk.relay.kill()
    desk.mailbus("prune", "--older-than=0")
    desk.own("outbox", "parked")[0].write_text("{")
    sender.send("inbox@lab", "last")
    assert outbox.count_waiting(sender.store) == 151
    server.lose_store()
    desk.relay.start().wait_for("Moved a bad entry")
    assert unread_once_confirmed(desk, lab.join("inbox")) == [*bodies[1:], "last"]
    assert outbox.count_waiting(sender.store) == 0


def test_either_root_may_be_wiped_and_rejoin(server, nodes):
    desk, lab = nodes
    for wiped, exposed in ((lab, ["inbox"]), (desk, [])):
        desk.mailbox().send("inbox@lab", "before")
        assert lab.receive("inbox")[0].body == "before"
        until(lambda: not desk.own("outbox", "new"), "its receipt")
        wiped.relay.kill()
        shutil.rmtree(wiped.root)
        desk.mailbox().send("inbox@lab", "after")
        wiped.join(*exposed)
        assert lab.receive("inbox")[0].body == "after"


def test_a_deleted_stream_comes_back(server, nodes):
    desk, lab = nodes
    server.manage("delete_stream")
    desk.mailbox().send("inbox@lab", "kept")
    assert unread_once_confirmed(desk, lab) == ["kept"]


def test_mail_that_an_earlier_release_left_on_its_way_arrives_once(server):
    lab = Node(server, "lab").join("inbox")
    desk = Node(server, "desk")
    stored, claimed = (desk.mailbox().send("inbox@lab", body) for body in ("stored", "claimed"))
    for path in desk.own("outbox", "new"):
        (path.parent.parent / "cur" / path.name).hardlink_to(path)
    server.store("mailbus.mail.lab.desk", frames.line(stored))
    assert unread_once_confirmed(desk.join(), lab) == [stored.body, claimed.body]


def test_malformed_notes_and_headings_are_kept_and_block_nothing(server, nodes):
    _, lab = nodes
    bad = [
        (b"no tags", {"Mailbus-Note": "receipt"}),
        (b"0" * 24, {"Mailbus-Note": "probe"}),
        (b"1" * 24, {"Mailbus-Note": "other"}),
        (frames.line(compose("user", "inbox", "headless")), {"Mailbus-Heading": "../x"}),
    ]
    for message in [*bad, (frames.line(compose("user", "inbox", "sound")), None)]:
        server.store("mailbus.mail.lab.desk", *message)
    assert lab.receive("inbox")[0].body == "sound"
    assert {path.read_bytes() for path in lab.own("relay", "bad")} == {data for data, _ in bad}
