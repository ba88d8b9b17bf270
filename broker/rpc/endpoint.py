"""Where an address's broker listens, and how one is started."""

import os
import stat
import sys
from contextlib import suppress

from mailbus import files
from mailbus.errors import Refused
from mailbus.store import Store

_MAX_SOCKET_PATH = 100


def python_module(module: str) -> list[str]:
    """The command for one of our own processes, deaf to the folder and to PYTHON* variables."""
    return [sys.executable, "-E", "-P", "-X", "utf8", "-m", module]


def socket_path(store: Store, address: str) -> str:
    """The same for every caller, whatever its environment."""
    from hashlib import blake2b

    root = os.path.realpath(store.root)
    name = blake2b(os.fsencode(f"{root}/{address}"), digest_size=10).hexdigest()
    folder = Store(root).own("sockets")
    if len(os.fsencode(f"{folder}/{name}")) <= _MAX_SOCKET_PATH:
        files.make_folder(folder)
    else:
        folder = _private_folder(f"/tmp/mailbus-{os.geteuid()}")
    return f"{folder}/{name}"


def _private_folder(path: str) -> str:
    with suppress(FileExistsError):
        os.mkdir(path, 0o700)
    status = os.lstat(path)
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.geteuid() or status.st_mode & 0o077:
        raise Refused(f"{path} is not your private folder. Remove it, or use a shorter --root.")
    return path
