"""Envelopes on the wire.

A frame has a line for each envelope: the milliseconds from its file name, a space, and its JSON.
A frame too large for one message travels in parts, each with a `Mailbus-Part` header.
Its `Mailbus-Heading` header says where it stands in its sender's queue. One without that header
is simply delivered, and gets no receipt. A `Mailbus-Note` header marks a receipt or a probe.
"""

import hashlib
import os
import re
import shutil
import uuid
from collections.abc import Iterable, Iterator, Mapping

from mailbus import envelope, files, ids
from mailbus.envelope import Envelope
from mailbus.errors import BadEnvelope
from mailbus.relay.receipts import Entry, Heading
from mailbus.store import Store

Message = tuple[bytes, dict[str, str]]  # Its data and its headers.

NOTE = "Mailbus-Note"
RECEIPT, PROBE = "receipt", "probe"
LONGEST_ENTRY = 64
_HEADING = "Mailbus-Heading"
_PART = "Mailbus-Part"
_TAG, _ROUND = "([0-9a-f]{24})", "([0-9a-f-]{1,32})"
_ENTRY = re.compile(f"{_TAG}(?: {_ROUND})?")
_MAX_FRAME = 2 * envelope.MAX_FILE


def line(mail: Envelope, milliseconds: int | None = None) -> bytes:
    return b"%d %b\n" % (milliseconds or 0, files.to_json(mail.as_dict()))


def tag(line: bytes) -> str:
    """What both ends call an envelope. Unlike an id, even a malformed one has it."""
    return hashlib.blake2b(line.removesuffix(b"\n"), digest_size=12).hexdigest()


def read_line(data: bytes, node: str) -> tuple[Envelope, int]:
    """An envelope as `node` sent it to us, whatever nodes it names itself, and its stamp."""
    stamp, _, rest = data.partition(b" ")
    if not stamp.isdigit() or len(stamp) > 15:
        raise BadEnvelope("it does not start with a time")
    mail = envelope.parse(rest)
    if not all(map(ids.is_plain, (mail.id, *mail.in_reply_to))):
        raise BadEnvelope("an id may have only letters, digits, '.', '_' and '-'")
    sender, to = mail.sender.partition("@")[0], mail.to.partition("@")[0]
    return mail._replace(sender=f"{sender}@{node}", to=to), int(stamp)


def bounce(mail: Envelope, reason: str) -> Envelope:
    """The `failed` reply to mail that cannot be delivered. Made again, it has the same id."""
    same = uuid.uuid5(uuid.NAMESPACE_URL, f"{mail.sender} {mail.to} {mail.id}")
    return envelope.compose(
        mail.to,
        mail.sender,
        f"Not delivered: {reason}",
        kind="reply",
        in_reply_to=(mail.id,),
        status="failed",
        hops=mail.hops,
        id=str(same),
    )


def receipt(entries: Iterable[Entry]) -> Message:
    return "\n".join(" ".join(filter(None, entry)) for entry in entries).encode(), {NOTE: RECEIPT}


def probe(complaint: Entry) -> Message:
    return receipt([complaint])[0], {NOTE: PROBE}


def read_note(data: bytes) -> list[Entry]:
    entries = []
    for text in data.decode(errors="replace").split("\n"):
        if not (match := _ENTRY.fullmatch(text)):
            raise BadEnvelope("it is no list of tags")
        entries.append(Entry(match[1], match[2]))
    return entries


def read_heading(headers: Mapping[str, str]) -> Heading | None:
    if _HEADING not in headers:
        return None
    if not (match := re.fullmatch(f"{_ROUND} {_TAG}(?: {_TAG})?", headers[_HEADING])):
        raise BadEnvelope(f"its {_HEADING} header is not a round and tags")
    return Heading(match[1], match[2], match[3])


def split(frame: bytes, heading: Heading, size: int) -> Iterator[Message]:
    """The messages that carry a frame."""
    headers = {_HEADING: " ".join(filter(None, heading))}
    if len(frame) <= size:
        yield frame, headers
        return
    starts, digest = range(0, len(frame), size), hashlib.sha256(frame).hexdigest()
    for index, start in enumerate(starts):
        yield frame[start : start + size], headers | {_PART: f"{digest} {index} {len(starts)}"}


class Parts:
    """One node's unfinished frame. It is on disk, because each part is acknowledged by itself."""

    def __init__(self, store: Store, node: str) -> None:
        self._folder = store.own("relay", "parts", node)
        self._is_whole = False

    def add(self, data: bytes, headers: Mapping[str, str]) -> bytes | None:
        """The whole frame, once this message completes it."""
        if _PART not in headers:
            self._is_whole = True
            return data
        match = re.fullmatch(r"([0-9a-f]{64}) ([0-9]{1,5}) ([0-9]{1,5})", headers[_PART])
        if not match or int(match[2]) >= int(match[3]):
            raise BadEnvelope(f"its {_PART} header is not a digest, an index and a count")
        digest, count = match[1], int(match[3])
        paths = [f"{self._folder}/{digest}-{count}-{index}" for index in range(count)]
        files.replace(paths[int(match[2])], data)
        if int(match[2]) < count - 1 or not all(map(os.path.exists, paths)):
            return None
        self._is_whole = True
        if sum(map(os.path.getsize, paths)) > _MAX_FRAME:
            raise BadEnvelope("its parts are too large")
        frame = b"".join(map(_read, paths))
        if hashlib.sha256(frame).hexdigest() != digest:
            raise BadEnvelope("its parts do not match their digest")
        return frame

    def clear(self) -> None:
        """A node sends one frame at a time, so after a whole one, all other parts are stale."""
        if self._is_whole and os.path.isdir(self._folder):
            shutil.rmtree(self._folder)


def _read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()
