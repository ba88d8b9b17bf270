"""From what a person or a model typed to an address."""

from mailbus import envelope, ids, presence
from mailbus.errors import Refused, suggest
from mailbus.store import Store

MIN_PREFIX = 8


def resolve(store: Store, typed: str) -> str:
    """An existing address, a full UUID, a running session's name, or an id's prefix."""
    typed = typed.strip()
    if store.exists(typed) or ("@" in typed and envelope.is_address(typed)):
        return store.spelling(typed)
    if ids.is_uuid(typed.lower()):
        return typed.lower()
    running = presence.everyone(store)
    matches = [one.address for one in running if typed in (one.address, one.name or one.address)]
    addresses = [] if matches else store.addresses()
    if len(typed) >= MIN_PREFIX:
        # Only ids: `reviewer` for `reviewer-2` is more likely a slip than a short form.
        matches += [a for a in addresses if a.startswith(typed.lower()) and ids.is_uuid(a)]
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise Refused(f"{typed!r} could be {' or '.join(matches)}. Use the whole address.")
    known = [*addresses, *(one.name for one in running if one.name)]
    raise Refused(f"No address or running session is called {typed!r:.140}.{suggest(typed, known)}")
