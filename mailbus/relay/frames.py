"""Envelopes on the wire.

A frame has a line for each envelope: the milliseconds from its file name, a space, and its JSON.
A frame too large for one message travels in parts, each with a `Mailbus-Part` header.
"""

import hashlib
import os
import re
import shutil
import uuid
from collections.abc import Iterator, Mapping

from mailbus import envelope, files, ids
from mailbus.envelope import Envelope
from mailbus.errors import BadEnvelope
from mailbus.store import Store

_PART = "Mailbus-Part"
_MAX_FRAME = 2 * envelope.MAX_FILE


def line(mail: Envelope, milliseconds: int | None = None) -> bytes:
    return b"%d %b\n" % (milliseconds or 0, files.to_json(mail.as_dict()))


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


def split(frame: bytes, size: int) -> Iterator[tuple[bytes, dict[str, str]]]:
    """The messages that carry a frame, with their headers."""
    if len(frame) <= size:
        yield frame, {}
        return
    starts, digest = range(0, len(frame), size), hashlib.sha256(frame).hexdigest()
    for index, start in enumerate(starts):
        yield frame[start : start + size], {_PART: f"{digest} {index} {len(starts)}"}


class Parts:
    """One node's unfinished frame. It is on disk, because each part is acknowledged by itself."""

    def __init__(self, store: Store, node: str) -> None:
        self._folder = store.own("relay", "parts", node)
        self._is_whole = False

    def add(self, data: bytes, headers: Mapping[str, str]) -> bytes | None:
        """The whole frame, once this message completes it."""
        if _PART not in headers:
            return data
        match = re.fullmatch(r"([0-9a-f]{64}) ([0-9]{1,5}) ([0-9]{1,5})", headers[_PART])
        if not match or int(match[2]) >= int(match[3]):
            raise BadEnvelope(f"its {_PART} header is not a digest, an index and a count")
        digest, count = match[1], int(match[3])
        paths = [f"{self._folder}/{digest}-{count}-{index}" for index in range(count)]
        files.replace(paths[int(match[2])], data)
        if not all(map(os.path.exists, paths)):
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
        if self._is_whole:
            shutil.rmtree(self._folder)


def _read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()
