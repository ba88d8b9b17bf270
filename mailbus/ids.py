"""Message ids. Ours are UUIDv7, so an id gives its own file name without a listing."""

import os
import re
import threading
import time

_lock = threading.Lock()
_last_tick = 0


def new_id() -> str:
    """An id that sorts after every other that this process has made."""
    global _last_tick
    with _lock:
        # Milliseconds, then a 12-bit counter for the ids within one.
        tick = _last_tick = max((time.time_ns() // 1_000_000) << 12, _last_tick + 1)
    stamp, noise = f"{tick:015x}", os.urandom(8).hex()
    variant = "89ab"[int(noise[0], 16) & 3]
    return f"{stamp[:8]}-{stamp[8:12]}-7{stamp[12:]}-{variant}{noise[1:4]}-{noise[4:]}"


def later_millisecond() -> int:
    """A millisecond all its own, so that a name made from it keeps its place in the order."""
    global _last_tick
    with _lock:
        millisecond = max(time.time_ns() // 1_000_000, (_last_tick >> 12) + 1)
        _last_tick = millisecond << 12 | 0xFFF
    return millisecond


def is_uuid(text: str) -> bool:
    return bool(re.fullmatch(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", text))


def is_plain(text: str) -> bool:
    """Whether this can be an address or a chosen id, and so part of a file name."""
    return bool(re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}", text))


def milliseconds_of(message_id: str) -> int | None:
    """The time inside a UUIDv7, or None for any other id."""
    if message_id[14:15] == "7" and is_uuid(message_id):
        return int(message_id[:8] + message_id[9:13], 16)
    return None
