"""A waiting reader gets its mail, whatever happens to its inbox."""

import json
import os
import shutil
import signal
import socket

import pytest

from mailbus import Mailbox, envelope


@pytest.fixture
def follower(world):
    Mailbox().send("bob", "first", create=True)
    reader = world.start("mailbus", "scan", "--as", "bob", "--follow", "--json")
    reader.next_body = lambda: json.loads(reader.stdout.readline())["body"]
    assert reader.next_body() == "first"
    Mailbox().send("bob", "second")
    assert reader.next_body() == "second"
    return reader


@pytest.mark.parametrize("how", ["deleted", "renamed"])
def test_a_recreated_inbox(world, follower, how):
    if how == "deleted":
        shutil.rmtree(world.root / "bob", ignore_errors=True)
    else:
        (world.root / "bob").rename(world.path / "away")
    for body in ("after", "and again"):
        Mailbox().send("bob", body, create=True)
        assert follower.next_body() == body


def test_an_overflowed_event_queue(world, follower):
    os.kill(follower.pid, signal.SIGSTOP)
    (noise := world.path / "noise").touch()
    for number in range(9000):  # Two events each, and the kernel keeps 16,384.
        os.link(noise, hidden := world.root / f"bob/new/.{number}")
        hidden.unlink()
    Mailbox().send("bob", "behind the flood")
    os.kill(follower.pid, signal.SIGCONT)
    assert follower.next_body() == "behind the flood"


def good(**changes):
    return json.dumps({"id": "x", "from": "a", "to": "bob", "body": "b"} | changes).encode()


def too_large(path):
    path.touch()
    os.truncate(path, envelope.MAX_FILE + 1)


def a_socket(path):
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(path))


BAD = {
    "not valid JSON": b'{"id": ',
    "not UTF-8": good().decode().encode("utf-16"),
    "not a JSON object": b"[]",
    "nested too deeply": b"[" * 100_000,
    "NaN": good(x=float("nan")),
    "'body' must be text": good(body=7),
    "'id' is missing": good(id=None),
    "'from' is not an address": good(**{"from": "../x"}),
    "'hops' must be a whole number": good(hops=True),
    "at most 50 ids": good(in_reply_to=["x"] * 51),
    "body is over 16 MiB": lambda path: path.write_bytes(good(body="x" * (envelope.MAX_BODY + 1))),
    "too large": too_large,
    "a FIFO": os.mkfifo,
    "a link": lambda path: path.symlink_to(path.parents[1]),
    "a folder": os.mkdir,
    "a socket": a_socket,
}


def test_every_kind_of_bad_entry_is_set_aside_and_the_good_mail_arrives(world):
    Mailbox().send("bob", "good", create=True)
    new = world.root / "bob/new"
    (new / ".hidden").write_text("ignored")
    for number, make in enumerate(BAD.values()):
        path = new / f"00-{number:02}\x1b[2J"
        make(path) if callable(make) else path.write_bytes(make)
    done = world.mailbus("scan", "--as", "bob", "--json")
    assert json.loads(done.stdout)["body"] == "good"
    for cause, warning in zip(BAD, done.stderr.splitlines(), strict=True):
        assert cause in warning and "bob/bad/" in warning and "\x1b" not in warning
    assert os.listdir(new) == [".hidden"]
    assert len(os.listdir(world.root / "bob/bad")) == len(BAD)


def test_an_unreadable_inbox_is_an_error(world):
    Mailbox("bob").create()
    (world.root / "bob/new").rmdir()
    (world.root / "bob/new").write_text("in the way")
    assert "Not a directory" in world.mailbus("scan", "--as", "bob", code=1).stderr
