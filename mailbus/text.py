"""Making other people's text safe to show."""

import re

_ESCAPE_SEQUENCE = r"(?:\x1b\[|\x9b)[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)"
_CONTROL = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
# A line that starts like ours, whatever marks or invisible characters are put in among the letters.
_FILLER = r"[^\w\n\u2028\u2029]*"
_TAGS = "|".join(map(_FILLER.join, ("mailbox", "delegate")))
_FRAME = (
    r"(?im)(^|[\u2028\u2029])([^\w\n\u2028\u2029\[\uff3b>]*"
    rf"[\[\uff3b]{_FILLER}(?:{_TAGS}){_FILLER}[\]\uff3d])"
)


def printable(text: str) -> str:
    """Text with no escape or control codes, tabs and newlines apart."""
    return re.sub(f"{_ESCAPE_SEQUENCE}|{_CONTROL}", "", re.sub(r"\r\n?", "\n", text))


def one_line(text: str, width: int = 200) -> str:
    line = " ".join(printable(text[: 20 * width]).split())
    return line if len(line) <= width else f"{line[: width - 1]}…"


def cut(text: str, size: int) -> str:
    """The longest start of a text that fits in `size` bytes of UTF-8."""
    return text[:size].encode("utf-8", "replace")[:size].decode("utf-8", "ignore")


def excerpt(body: str, path: str, size: int = 32 * 1024) -> str:
    """A body to put inside one of our frames: cut, printable, and unable to pass for the frame."""
    start = cut(body, size)
    safe = re.sub(_FRAME, r"\1> \2", printable(start))
    if len(start) == len(body):
        return safe
    return f"{safe}\n[cut at {size // 1024} KiB; the whole text is in {path}]"


def duration(seconds: float) -> str:
    """Such as `42s`, `3m07s`, `2h05m` or `4d`."""
    minutes, seconds = divmod(max(0, int(seconds)), 60)
    hours, minutes = divmod(minutes, 60)
    if hours >= 48:
        return f"{hours // 24}d"
    if hours:
        return f"{hours}h{minutes:02d}m"
    return f"{minutes}m{seconds:02d}s" if minutes else f"{seconds}s"
