"""Mail between roots, through a real server."""

import asyncio
import json
import os
import shutil
import tempfile
import threading
from pathlib import Path

from mailbus.envelope import MAX_BODY, compose
from mailbus.relay import frames
from tests.rig.nats import Node, Server
from tests.rig.world import until


def test_a_request_is_answered_and_exposed_addresses_are_listed(nodes):
    desk, lab = nodes
    asking = desk.start("send", "inbox@lab", "ping é", "--wait")
    [request] = lab.receive("inbox")
    assert (request.sender, request.to, request.body) == ("user@desk", "inbox", "ping é")
    lab.mailbus("reply", request.id, "pong", "--as", "inbox")
    assert asking.communicate() == ("pong\n", "")

    until(lambda: desk.own("relay", "nodes"), "lab's card")
    local, remote = desk.json("list")
    assert (remote["address"], remote["state"]) == ("inbox@lab", "remote")
    assert local.keys() == remote.keys()
    assert desk.mailbus("list").stdout.splitlines()[-1].split() == ["inbox@lab", "remote"]

    desk.relay.process.terminate()
    assert desk.relay.process.wait() == 0


def roomy_folder(world):
    """In memory if possible: some disks take longer to delete 20,000 files than the test takes."""
    has_memory = os.path.isdir("/dev/shm") and shutil.disk_usage("/dev/shm").free > 1 << 28
    folder = Path(tempfile.mkdtemp(dir="/dev/shm" if has_memory else world.path))
    world.at_exit(lambda: shutil.rmtree(folder, ignore_errors=True))
    return folder


def test_10000_arrive_once_and_in_order_while_everything_is_killed(world, server):
    folder = roomy_folder(world)
    desk = Node(server, "desk", folder / "desk").join()
    lab = Node(server, "lab", folder / "lab").join("inbox")
    sender, arrived, total = desk.mailbox(), [], 10_000
    victims = [desk.relay, server, lab.relay] * 2
    share = total // len(victims) + 1
    reader = threading.Thread(target=lambda: arrived.extend(lab.receive("inbox", total)))
    reader.start()
    for turn, victim in enumerate(victims):
        numbers = range(turn * share, min(total, (turn + 1) * share))
        drafts = [sender.draft("inbox@lab", str(number), kind="message") for number in numbers]
        writer = threading.Thread(target=sender.post, args=(drafts,))
        writer.start()
        # The kill falls when this turn's first message has arrived, and the rest are on their way.
        first = lab.root / "inbox/cur" / sender.store.name(drafts[0].id)
        until(first.exists, lambda: f"{desk.relay.said}\n{lab.relay.said}")
        victim.kill()
        victim.start()
        writer.join()
    reader.join()
    assert [mail.body for mail in arrived] == [str(number) for number in range(total)]
    until(lambda: not desk.own("outbox", "new") and not server.stored(), "the queues to empty")
    assert not list(lab.mailbox("inbox").peek())


def test_mail_waits_while_the_network_is_down_and_keeps_its_order(server):
    server.kill()
    desk, lab = Node(server, "desk"), Node(server, "lab")
    sender = desk.mailbox()
    sender.send("inbox@lab", "first", id="chosen")
    sender.send("inbox@lab", "second")
    desk.join(wait=False).relay.wait_for("keeps trying")
    assert len(desk.own("outbox", "new")) == 2

    server.start()
    desk.relay.wait_for("Mail for lab waits on the server")
    lab.join("inbox")
    until(lambda: not server.stored(), "lab to take its mail")
    assert [mail.body for mail in lab.receive("inbox", 2)] == ["first", "second"]


def test_the_largest_body_gets_through_a_killed_relay(nodes):
    desk, lab = nodes
    body = ("é\n\0" + os.urandom(30).hex()) * (MAX_BODY // 64)
    assert len(body.encode()) == MAX_BODY
    desk.mailbox().send("inbox@lab", body)
    desk.mailbox().send("inbox@lab", "after")
    until(lambda: lab.own("relay", "parts", "desk") or list(lab.mailbox("inbox").peek()), "a part")
    lab.relay.kill()
    lab.relay.start()
    large, after = lab.receive("inbox", 2)
    assert (large.body == body, after.body) == (True, "after")
    assert not lab.own("relay", "parts")


def test_what_cannot_be_delivered_comes_back_failed(nodes):
    desk, lab = nodes
    lab.mailbox("private").create()
    for to, reason in {
        "private@lab": "does not expose private",
        "absent@lab": "does not expose absent",
        "inbox@lab.example": "cannot be a node's name",
        "inbox@pool.builders": "takes only tasks",
    }.items():
        reply = desk.mailbox().request(to, "hello", timeout=60)
        assert reply.status == "failed" and reason in reply.body
    assert lab.mailbox().store.addresses() == ["inbox", "private"]
    assert not list(lab.mailbox("private").peek())

    for chosen in ("job-1", None):
        taken = lab.mailbox("private").send("inbox", "here first", id=chosen).id
        clash = desk.mailbus("send", "inbox@lab", "second", f"--id={taken}", "--wait", code=3)
        assert f"has other mail with the id {taken}" in clash.stdout


def test_a_reply_gets_in_only_from_whom_we_asked_and_is_never_bounced(server, nodes):
    desk, lab = nodes
    request = desk.mailbox().send("inbox@lab", "question")
    lab.mailbox("other").answer("user@desk", [request.id], "wrong address", status="done")
    lab.mailbox("inbox").answer("user@desk", ["never-sent"], "wrong request", status="done")
    forged = compose(
        "inbox@lab",
        "user@desk",
        "wrong node",
        kind="reply",
        in_reply_to=(request.id,),
        status="done",
    )
    server.store("mailbus.mail.desk.third", frames.line(forged))
    lab.mailbox("inbox").answer("user@desk", [request.id], "right", status="done")

    assert [mail.body for mail in desk.receive("user")] == ["right"]
    kept = "".join(path.read_text() for path in desk.own("relay", "bad"))
    assert all(f"wrong {what}" in kept for what in ("address", "request", "node"))
    assert len(desk.own("outbox", "cur")) == 1


def test_malformed_messages_are_kept_and_block_nothing(server, nodes):
    _, lab = nodes
    sound = compose("boss@elsewhere", "inbox@lab", "sound")
    subject = "mailbus.mail.lab.desk"
    bad = {
        "does not start with a time": (b"\xff\xfe", {"Status": "404"}),
        "not valid JSON": (b"1 {", None),
        "an id may have only": (frames.line(sound._replace(id="../../out")), None),
        "'to' is not an address": (frames.line(sound._replace(to="../out")), None),
        "header is not a digest": (b"part", {"Mailbus-Part": "../out 0 1"}),
        "do not match their digest": (b"other part", {"Mailbus-Part": f"{'0' * 64} 0 1"}),
    }
    for data, headers in bad.values():
        server.store(subject, data, headers)
    server.store(subject, b"1 []\n" + frames.line(sound) * 2)
    server.store(subject, frames.line(sound))

    until(lambda: not server.stored(), lambda: lab.relay.said)
    [(arrived, _)] = lab.mailbox("inbox").peek()
    assert (arrived.sender, arrived.body) == ("boss@desk", "sound")
    assert [cause for cause in bad if cause not in lab.relay.said] == []
    kept = {path.read_bytes() for path in lab.own("relay", "bad")}
    assert kept == {b"1 []", *(data.rstrip(b"\n") for data, _ in bad.values())}


def test_an_inbox_that_cannot_be_written_loses_nothing(server, nodes):
    desk, lab = nodes
    drafts = lab.root / "inbox/tmp"
    drafts.rmdir()
    drafts.touch()
    desk.mailbox().send("inbox@lab", "kept")
    lab.relay.wait_for("Mail waits on the server")
    drafts.unlink()
    assert lab.receive("inbox")[0].body == "kept"


def test_a_full_server_loses_nothing(world):
    server = Server(world, config='jetstream { store_dir: "store", max_file_store: 100KB }')

    async def create_stream_as_an_operator():
        async with server.client() as client:
            subjects = ["mailbus.mail.*.*", "mailbus.pool.*.*"]
            await client.jetstream().add_stream(
                name="MAILBUS", subjects=subjects, retention="workqueue", description="ours"
            )

    asyncio.run(create_stream_as_an_operator())
    desk, lab = Node(server, "desk").join(), Node(server, "lab")
    bodies = [letter * 60_000 for letter in "abc"]
    for count, body in enumerate(bodies):
        until(lambda n=count: server.stored() == n or "in the outbox" in desk.relay.said, "a try")
        desk.mailbox().send("inbox@lab", body)
    desk.relay.wait_for("Mail waits in the outbox")
    assert [mail.body for mail in lab.join("inbox").receive("inbox", 3)] == bodies


def test_one_machine_never_imports_nats(world):
    (world.path / "nats.py").write_text("raise ModuleNotFoundError('no nats here')")
    without = {"env": {"PYTHONPATH": str(world.path)}}
    assert "relay" in world.mailbus("--help", **without).stdout
    world.mailbus("send", "inbox@lab", "queued", **without)
    world.mailbus("list", **without)
    refusal = world.mailbus("relay", "--node=a", "--url=nats://127.0.0.1:1", code=1, **without)
    assert "the extra `nats`" in refusal.stderr

    # The broker is deaf to PYTHONPATH.
    check = "import broker.__main__, json, sys; print(json.dumps(list(sys.modules)))"
    assert "nats" not in json.loads(world.run("python", "-c", check).stdout)
