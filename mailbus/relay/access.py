"""How this root reaches the server, and as whom. The relay records it for the root's workers."""

import ipaddress
import os
import time
import tomllib
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from mailbus import system
from mailbus.errors import Refused
from mailbus.records import RecordKind, typed
from mailbus.relay import names
from mailbus.store import Store

_KEYS = {"user", "password", "ca"}
_RELAY_START = 2.0


class Access(NamedTuple):
    node: str
    url: str
    creds: str | None  # The file's path. What it holds is never copied.

    def check(self) -> None:
        names.check_name(self.node, "node")
        check_url(self.url, has_creds=self.creds is not None)

    def options(self) -> dict[str, Any]:
        """The client's `user`, `password` and `tls`."""
        import ssl

        creds = _read_creds(self.creds) if self.creds else {}
        options: dict[str, Any] = {key: creds.get(key) for key in ("user", "password")}
        if urlsplit(self.url).scheme == "tls" or "ca" in creds:
            try:
                options["tls"] = ssl.create_default_context(cafile=creds.get("ca"))
            except OSError:
                raise Refused(f"{creds['ca']} is missing, or is no PEM certificate.") from None
        return options


@dataclass
class _Recorded:
    node: str
    url: str
    creds: str | None
    relay: tuple[int, str | None]  # Its process id and start time.


_RECORD = RecordKind("access record", typed(_Recorded))


def record(store: Store, access: Access) -> None:
    relay = (os.getpid(), system.start_time(os.getpid()))
    _RECORD.write(_path(store), asdict(_Recorded(*access, relay)))


def is_recorded(store: Store) -> bool:
    return os.path.exists(_path(store))


def check_has_joined(store: Store) -> None:
    if not is_recorded(store):
        raise Refused("This root is on no network. Start `mailbus relay` first, or name no pool.")


def of_running_relay(store: Store) -> Access:
    """Waits a little, for a relay that was started in the same breath."""
    deadline = time.monotonic() + _RELAY_START
    while time.monotonic() < deadline:
        recorded = _RECORD.read(_path(store))
        if recorded and system.is_running(*recorded.relay):
            return Access(recorded.node, recorded.url, recorded.creds)
        time.sleep(0.02)
    raise Refused(f"No relay runs for {store.root}. Start `mailbus relay` first.")


def check_url(url: str, *, has_creds: bool) -> None:
    """No refusal repeats the URL, which may hold a password."""
    if "@" in url:
        raise Refused("Leave credentials out of the URL, where `ps` shows them. Use --creds FILE.")
    try:
        parts = urlsplit(url)
        is_sound = parts.scheme in ("nats", "tls") and parts.port != 0 and not parts.query
    except ValueError:
        is_sound = False
    if not is_sound or not parts.hostname:
        raise Refused("Give the URL as tls://HOST:PORT, or on loopback as nats://HOST:PORT.")
    if not _is_loopback(parts.hostname) and not (has_creds and parts.scheme == "tls"):
        raise Refused("A server that is not on loopback needs a tls:// URL and --creds FILE.")


def _path(store: Store) -> str:
    return store.own("relay", "access.json")


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _read_creds(path: str) -> dict[str, str]:
    with open(path, "rb") as file:
        if os.fstat(file.fileno()).st_mode & 0o077:
            raise Refused(f"Other users can read {path}. Make it private: chmod 600.")
        try:
            creds = tomllib.load(file)
        except ValueError:
            creds = {}  # The parser's message could quote the password.
    all_text = all(isinstance(value, str) and value for value in creds.values())
    if not (all_text and {"user", "password"} <= creds.keys() <= _KEYS):
        raise Refused(
            f'{path} must be TOML with user = "…" and password = "…", and perhaps ca = "FILE".'
        )
    if "ca" in creds:
        creds["ca"] = os.path.join(os.path.dirname(path), creds["ca"])
    return creds
