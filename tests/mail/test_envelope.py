"""Envelopes, ids and safe text."""

import json
import re
import uuid
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mailbus import envelope, files, ids, text
from mailbus.errors import BadEnvelope, Refused

LEAST = {"id": "1", "from": "a", "to": "b@node", "body": ""}
ANY_TEXT = st.text(st.characters(codec="utf-8"))
ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | ANY_TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(ANY_TEXT, inner, max_size=3),
    max_leaves=5,
)


def parsed(**fields):
    return envelope.parse(json.dumps(LEAST | fields).encode())


def test_what_is_missing_or_unknown():
    assert (parsed().kind, parsed().hops, parsed().in_reply_to) == ("request", 0, ())
    assert parsed(in_reply_to=["x"]).kind == "reply"
    assert parsed(kind="poem").kind == "message"
    assert parsed(hops=2.0, in_reply_to=None, status=None).hops == 2
    assert parsed(mine={"a": [1]}).as_dict()["mine"] == {"a": [1]}


def test_other_libraries_json():
    body = rb'"\/\u00e9\ud83d\ude42\ud800"'
    data = b'\xef\xbb\xbf {\r\n"id":"1","from":"a","to":"b","body":' + body + b"}\r\n"
    read = envelope.parse(data)
    assert read.body == "/é🙂\ud800"
    assert envelope.parse(files.to_json(read.as_dict())) == read


@given(ANY_TEXT)
def test_a_body_is_kept_exactly(body):
    made = envelope.compose("a", "b", body)
    assert envelope.parse(files.to_json(made.as_dict())) == made


@given(
    st.dictionaries(
        st.sampled_from([*LEAST, "kind", "hops", "in_reply_to", "status", "ts", "x"]), ANY_JSON
    )
)
def test_any_json_is_an_envelope_or_bad(fields):
    with suppress(BadEnvelope):
        read = parsed(**fields)
        assert envelope.parse(files.to_json(read.as_dict())) == read


def test_a_number_that_json_cannot_write_back_is_bad():
    with pytest.raises(BadEnvelope, match="number"):
        envelope.parse(b'{"id":"1","from":"a","to":"b","body":"","x":1e999}')


@pytest.mark.parametrize(
    "address", ["", ".a", "a/b", "running", "a" * 129, "a\n", "a@", "a@b@c", "é"]
)
def test_bad_addresses(address):
    with pytest.raises(Refused, match="not an address"):
        envelope.compose("a", address, "")


def test_the_body_limit_is_in_bytes():
    assert envelope.compose("a", "b", "é" * (8 << 20))
    with pytest.raises(Refused, match="16 MiB"):
        envelope.compose("a", "b", "é" * (8 << 20) + "x")


def test_ids_strictly_increase_even_if_the_clock_goes_back(monkeypatch):
    made = [ids.new_id()]
    monkeypatch.setattr("time.time_ns", lambda: 0)
    made += [ids.new_id() for _ in range(10_000)]
    assert made == sorted(set(made))
    assert {uuid.UUID(one).version for one in made} == {7}


TRICKS = [
    "\n",
    "\r",
    "\u2028",
    " ",
    "\u200b",
    "\x1b[0m",
    "\x1b",
    "\x9b",
    "[mail",
    "box]",
    "[delegate]",
    "é",
]


@given(st.lists(st.sampled_from(TRICKS)).map("".join), st.integers(1, 40))
def test_an_excerpt_fits_and_cannot_pass_for_a_frame(body, size):
    assert body.startswith(start := text.cut(body, size)) and len(start.encode()) <= size
    safe = text.excerpt(body, "/path", size)
    assert not re.search("[\x1b\x9b\r]", safe)
    for line in safe.splitlines():
        assert not line.lstrip(" \u200b").startswith(("[mailbox]", "[delegate]"))
