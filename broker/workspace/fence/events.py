"""Events from chosen folders, on one ordered queue that can be flushed. For Linux.

This uses watchdog's inotify layer. Its Observer cannot leave out ignored trees, keeps no order
between separate watches, and stalls for half a second when a file is moved away.
"""

import errno
import itertools
import os
import threading
from collections.abc import Callable

from watchdog.observers import inotify_c as inotify

from mailbus import files

_IN = inotify.InotifyConstants
_CHANGES = inotify.Mask(_IN.IN_CREATE | _IN.IN_MOVED_TO | _IN.IN_MODIFY | _IN.IN_ATTRIB)
_FLUSH_PATIENCE = 5.0


class FolderEvents:
    """Calls `on_path`, from another thread, with each changed file and each new folder."""

    def __init__(self, top: str, cookie_folder: str, on_path: Callable[[str], None]) -> None:
        self._top, self._cookie_folder, self._on_path = top, cookie_folder, on_path
        self._folders: dict[inotify.WatchDescriptor, str] = {}
        self._ids = itertools.count()
        self._cookie = b""
        self._flushed = threading.Event()
        self._complete = True
        self._inotify = inotify.InotifyFD()
        self._inotify.start()
        try:
            files.make_folder(cookie_folder)
            self._add(cookie_folder, _IN.IN_CREATE)
        except OSError:
            self.close()
            raise

    def watch(self, folder: str) -> None:
        """Raises OSError when the system has no more watches."""
        try:
            self._folders[self._add(f"{self._top}/{folder}", _CHANGES)] = folder
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ENOTDIR):
                raise

    def flush(self) -> bool:
        """Wait for every earlier event. False if, since the start, any may have been missed."""
        self._cookie = f".cookie-{os.urandom(8).hex()}".encode()
        self._flushed.clear()
        if self._complete:
            path = f"{self._cookie_folder}/{self._cookie.decode()}"
            os.close(files.create(path))
            files.remove(path)
            if not self._flushed.wait(_FLUSH_PATIENCE):
                self._complete = False
        return self._complete

    def close(self) -> None:
        self._inotify.stop()

    def on_event(self, event: inotify.InotifyEvent) -> None:
        if event.name and event.name == self._cookie:
            self._flushed.set()
        elif (folder := self._folders.get(event.wd)) is not None and event.name:
            if event.is_directory and event.is_attrib:
                return
            if event.is_directory or event.name == b".gitignore":
                self._complete = False  # There may now be folders that count and have no watch.
            self._on_path(os.path.join(folder, os.fsdecode(event.name)))

    def on_watch_deleted(self, wd: inotify.WatchDescriptor) -> None:
        if not self._folders.pop(wd, None):  # The top, or the cookies' folder.
            self.on_events_lost()

    def on_queue_overflow(self) -> None:
        self._complete = False

    def on_events_lost(self) -> None:
        self._complete = False
        self._flushed.set()

    def _add(self, folder: str, mask: inotify.Mask) -> inotify.WatchDescriptor:
        name = inotify.CallbackId(next(self._ids))
        return self._inotify.add_callback(os.fsencode(folder), mask, self, name)
