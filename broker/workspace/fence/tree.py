"""The part of a workspace whose changes count. Paths are relative to its top."""

import os
import subprocess
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import PurePath

from mailbus import text
from mailbus.errors import Refused


class Tree:
    """A workspace, less `.git`, what git ignores, and the mail root if that is inside."""

    def __init__(self, top: str, env: Mapping[str, str], mail_root: str) -> None:
        self.top = top
        self._env = env
        self._mail_root = os.path.relpath(os.path.realpath(mail_root), top)

    def walk(self, before_listing: Callable[[str], None]) -> Iterator[str]:
        """Every file in a folder that counts. A checkout inside this one has its own fence.

        Going level by level asks git once a level, and never enters an ignored folder.
        """
        level, forced = [""], self._forced()
        while level:
            below = []
            for folder in level:
                if folder and os.path.exists(f"{self.top}/{folder}/.git"):
                    continue
                before_listing(folder)
                for entry in self._entries(folder):
                    path = f"{folder}/{entry.name}" if folder else entry.name
                    if entry.is_dir(follow_symlinks=False):
                        below.append(path)
                    else:
                        yield path
            level = self._counted(below, forced)

    def counted(self, paths: Collection[str]) -> list[str]:
        return self._counted(paths, self._forced()) if paths else []

    def _counted(self, paths: Collection[str], forced: set[str]) -> list[str]:
        inside = [
            path
            for path in paths
            if "/.git/" not in f"/{path}/"
            and not f"{path}/".startswith(("../", f"{self._mail_root}/"))
        ]
        if not inside:
            return []
        # With the index, git would search all of it for each path. The ./ keeps out its :magic.
        question = [f"./{path}" for path in inside]
        answer = self._git("check-ignore", "--no-index", "--stdin", paths=question)
        ignored = {path.removeprefix("./") for path in answer} - forced
        return [path for path in inside if path not in ignored]

    def _forced(self) -> set[str]:
        """Files that git tracks although a pattern ignores them, and their folders."""
        tracked = self._git("ls-files", "--cached", "--ignored", "--exclude-standard")
        return {*tracked, *(str(folder) for path in tracked for folder in PurePath(path).parents)}

    def _entries(self, folder: str) -> list[os.DirEntry[str]]:
        try:
            return list(os.scandir(f"{self.top}/{folder}"))
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            return []

    def _git(self, *arguments: str, paths: Collection[str] = ()) -> list[str]:
        if not os.path.exists(f"{self.top}/.git"):
            return []
        git = subprocess.run(
            ["git", *arguments, "-z"],
            input=os.fsencode("".join(f"{path}\0" for path in paths)),
            capture_output=True,
            cwd=self.top,
            env=self._env,
        )
        if git.returncode not in (0, 1):  # 1 is for "none is ignored".
            complaint = text.one_line(os.fsdecode(git.stderr), 320)
            raise Refused(f"git cannot say which files it ignores: {complaint}")
        return os.fsdecode(git.stdout).split("\0")[:-1]
