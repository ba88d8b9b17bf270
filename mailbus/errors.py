"""The errors that users see. Each message says what is wrong and what to do about it."""

import errno
from collections.abc import Iterable, Mapping

from mailbus import sandbox

_REMEDIES = {
    errno.ENOSPC: "Free some disk space and try again.",
    errno.EDQUOT: "Free some disk space and try again.",
    errno.EROFS: "Use a folder on a writable disk.",
    errno.EACCES: "Check its owner and permissions.",
    errno.ENOTDIR: "Move away the file that stands where a folder should be.",
    errno.EPIPE: "The program reading the output has gone.",
}


class MailbusError(Exception):
    """A failure that mailbus foresees. Its text is for a person, and needs no traceback."""


class Refused(MailbusError):
    """The caller asked for something that cannot be done. Nothing was changed."""


class Disconnected(MailbusError):
    """The other end went away or did not answer. What was asked of it may have been done."""


class Damaged(MailbusError):
    """One stored item could not be read, and has been set aside. Nothing else is harmed."""


class TimedOut(TimeoutError):
    """A wait ran out of time. What it waited for goes on."""


class BadEnvelope(Exception):
    """Another program wrote something that is not an envelope."""


def to_wire(error: Exception) -> dict[str, str]:
    """An error as a broker sends it. Only a refusal promises that nothing has changed."""
    kind = (
        "refused"
        if isinstance(error, Refused)
        else "damaged"
        if isinstance(error, Damaged)
        else "failed"
    )
    return {"error": explain(error), "kind": kind}


def from_wire(answer: Mapping[str, object]) -> MailbusError:
    kinds = {"damaged": Damaged, "failed": MailbusError}
    return kinds.get(str(answer.get("kind")), Refused)(str(answer["error"]))


def explain(error: Exception) -> str:
    """One line for a person, with the remedy where the system's error has a usual one."""
    if not isinstance(error, OSError) or error.errno is None:
        return str(error)
    path = error.filename2 or error.filename  # Of a rename's two, the target is the likelier cause.
    place = f": {path}" if path else ""
    if error.errno in (errno.EROFS, errno.EPERM, errno.EACCES) and sandbox.is_active():
        return f"This shell's sandbox forbids that{place}. {sandbox.WAY_OUT}"
    return f"{error.strerror}{place}. {_REMEDIES.get(error.errno, '')}".rstrip()


def needs_extra(name: str) -> str:
    return f"This needs the extra `{name}`. Install mailbus again from its clone, as '.[{name}]'."


def suggest(typed: str, known: Iterable[str]) -> str:
    """A sentence, with a leading space, that offers the close matches or else a short list."""
    import difflib

    names = {name.lower(): name for name in sorted(known)}
    if close := difflib.get_close_matches(typed.lower()[:200], names, n=3):
        return f" Did you mean {' or '.join(names[name] for name in close)}?"
    more = f" and {len(names) - 12} more" if len(names) > 12 else ""
    return f" Known: {', '.join(list(names.values())[:12])}{more}." if names else ""
