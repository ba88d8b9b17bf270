"""The names of nodes and pools, and the subjects made from them.

Every subject ends in its sender's node, so the server's permissions vouch for that node.
"""

import re

from mailbus.errors import Refused

STREAM = "MAILBUS"
_POOL = "pool."  # No node has a dot, so none can pass for a pool.


def is_name(text: str) -> bool:
    return bool(re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}", text))


def check_name(text: str, what: str) -> str:
    if not is_name(text):
        raise Refused(
            f"{text!r:.80} cannot be a {what}'s name. Use up to 64 letters, digits, '_' or '-', "
            "starting with a letter or digit."
        )
    return text


def pool_node(pool: str) -> str:
    """What stands after the `@` of a task that no node has taken yet."""
    return _POOL + pool


def pool_of(node: str) -> str | None:
    return node.removeprefix(_POOL) if node.startswith(_POOL) else None


def subject(kind: str, to: str, sender: str) -> str:
    return f"mailbus.{kind}.{to}.{sender}"


def sender_of(subject: str) -> str:
    return check_name(subject.rpartition(".")[2], "node")


def inbox_prefix(node: str) -> str:
    """Where a node gets the server's deliveries, and answers to its questions."""
    return f"mailbus.inbox.{node}"
