"""From changed files to the command's arguments."""

import os
import stat
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase

from mailbus import settings

# Tools such as npx join their arguments into one, which Linux limits to 128 KiB.
_BATCH_BYTES = 100_000
_BYTES_PER_ARGUMENT = 11  # Its pointer, its `./` and its final zero.


def matches(path: str, globs: Sequence[str]) -> bool:
    """A glob with no slash is for a file's name, and any other for its path in the workspace."""
    return not globs or any(
        fnmatchcase(path if "/" in glob else os.path.basename(path), form.removeprefix("./"))
        for glob in globs
        for form in (glob, glob.replace("**/", ""))
    )


def existing(workspace: str, paths: Iterable[str]) -> list[str]:
    """The plain files among some paths. A link could lead the command out of the workspace."""
    found = []
    for path in paths:
        try:
            if stat.S_ISREG(os.lstat(f"{workspace}/{path}").st_mode):
                found.append(path)
        except OSError:
            continue
    folders = {os.path.dirname(path) for path in found}
    direct = {one for one in folders if _is_direct(os.path.join(workspace, one))}
    return [path for path in found if os.path.dirname(path) in direct]


def batches(command: str, paths: Sequence[str]) -> Iterator[list[str]]:
    """The arguments for each start of the command. The `./` keeps a name from being an option."""
    batch: list[str] = []
    size = 0
    for path in paths if settings.takes_files(command) else ():
        needed = len(os.fsencode(path)) + _BYTES_PER_ARGUMENT
        if size + needed > _BATCH_BYTES:
            yield batch
            batch, size = [], 0
        batch.append(f"./{path}")
        size += needed
    if paths:
        yield batch


def _is_direct(folder: str) -> bool:
    return os.path.realpath(folder) == os.path.normpath(folder)
