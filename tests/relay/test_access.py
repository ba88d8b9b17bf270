"""Credentials, TLS, and what the shipped server configuration lets a node do."""

import asyncio

import pytest

from mailbus.envelope import compose
from mailbus.errors import Refused
from mailbus.relay import frames
from mailbus.relay.access import check_url
from tests.rig.nats import Node, Server
from tests.rig.world import until


@pytest.mark.parametrize(
    ("url", "has_creds", "refusal"),
    [
        ("nats://127.0.0.1:4222", False, None),
        ("nats://[::1]:4222", False, None),
        ("nats://localhost", False, None),
        ("tls://mail.invalid:4222", True, None),
        ("tls://mail.invalid:4222", False, "not on loopback"),
        ("nats://mail.invalid:4222", True, "not on loopback"),
        ("nats://127.0.0.1.invalid", True, "not on loopback"),
        ("tls://me:secret@mail.invalid", True, "Leave credentials out"),
        ("127.0.0.1:4222", False, "Give the URL as"),
        ("nats://127.0.0.1:secret", False, "Give the URL as"),
        ("nats://", False, "Give the URL as"),
    ],
)
def test_which_urls_may_be_used(url, has_creds, refusal):
    try:
        check_url(url, has_creds=has_creds)
    except Refused as error:
        assert refusal and refusal in str(error) and "secret" not in str(error)
    else:
        assert refusal is None


def refusal_of(node, *args, name=None, url=None):
    """Why the relay will not run. The mail that waited for it still does."""
    node.mailbox().send("inbox@lab", "waiting")
    before = node.own("outbox", "new")
    where = ["--node", name or node.name, "--url", url or node.server.url]
    said = node.mailbus("relay", *where, *args, code=1).stderr
    assert node.own("outbox", "new") == before
    assert "made-up" not in said
    return said


def test_wrong_credentials_are_explained(world):
    server = Server(world, secure=True)
    desk = Node(server, "desk")
    creds = server.creds("desk", "made-up-wrongly")
    assert "refused the credentials" in refusal_of(desk, "--creds", creds)
    assert "that they are lab's" in refusal_of(desk, "--creds", server.creds("desk"), name="lab")
    creds.write_text('user = "desk"\npassword = "made-up-desk"\n')
    assert "certificate is not trusted" in refusal_of(desk, "--creds", creds)
    creds.write_text("password = made-up-desk")
    assert "must be TOML" in refusal_of(desk, "--creds", creds)
    creds.chmod(0o644)
    assert "chmod 600" in refusal_of(desk, "--creds", creds)


def test_a_server_without_jetstream_or_tls_is_explained(world):
    desk = Node(Server(world, config=""), "desk")
    assert "JetStream is not available" in refusal_of(desk)
    assert "offers no TLS" in refusal_of(desk, url=desk.server.url.replace("nats:", "tls:"))
    assert "cannot be a node's name" in refusal_of(desk, name="desk.lan")


def test_a_node_cannot_send_as_another_or_read_its_mail(world):
    server = Server(world, secure=True)
    desk, lab = Node(server, "desk").join(), Node(server, "lab")
    desk.mailbox().send("inbox@lab", "for lab alone")
    desk.relay.wait_for("Mail for lab waits on the server")
    second = ["--node=desk", "--url", server.url]
    assert "already runs" in desk.mailbus("relay", *second, code=1).stderr
    second += ["--creds", server.creds("desk")]
    assert "Another relay has joined as desk" in lab.mailbus("relay", *second, code=1).stderr
    publishing = [
        "mailbus.mail.desk.lab",
        "mailbus.pool.builders.lab",
        "$JS.API.CONSUMER.MSG.NEXT.MAILBUS.mail-lab",
        "$JS.API.CONSUMER.MSG.NEXT.MAILBUS.pool-builders",
        "$JS.API.CONSUMER.CREATE.MAILBUS.mail-desk.mailbus.mail.lab.*",
        "$JS.API.CONSUMER.DELETE.MAILBUS.mail-lab",
        "$JS.API.STREAM.MSG.GET.MAILBUS",
        "$JS.API.STREAM.CREATE.COPY",
        "$JS.API.STREAM.UPDATE.MAILBUS",
        "$JS.API.STREAM.DELETE.MAILBUS",
    ]
    listening = ["mailbus.mail.lab.*", "mailbus.inbox.lab.>", "mailbus.offer.lab.*"]
    errors = []

    desk.relay.kill()

    async def try_them_all():
        async with server.client("desk", errors) as client:
            # Permissions do not cover where a delivery is sent, but it keeps its own subject.
            forged = frames.line(compose("boss", "inbox@lab", "forged"))
            await client.jetstream().publish("mailbus.mail.desk.desk", forged)
            pull = "$JS.API.CONSUMER.MSG.NEXT.MAILBUS.mail-desk"
            await client.publish(pull, b"1", reply="mailbus.mail.lab.third")
            for subject in publishing:
                await client.publish(subject, b"{}")
            for subject in listening:
                await client.subscribe(subject)
            await asyncio.to_thread(
                until, lambda: len(errors) == len(publishing + listening), errors
            )

    asyncio.run(try_them_all())
    for subject, error in zip(publishing + listening, errors, strict=True):
        assert "permissions violation" in error and subject.lower() in error
    desk.relay.start()
    desk.mailbox().send("inbox@lab", "last")
    arrived = lab.join("inbox").receive("inbox", 2)
    assert [mail.body for mail in arrived] == ["for lab alone", "last"]
    kept = [path for path in desk.root.rglob("*") if path.is_file()]
    assert not any(b"made-up" in path.read_bytes() for path in kept)
