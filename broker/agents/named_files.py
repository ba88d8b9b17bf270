"""The files that an agent's commands name, beside it or in its project, for trust to cover."""

import os
import re
import shlex
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice

from broker.power import is_inside
from mailbus.errors import Refused

_MAX_WORDS = 2000  # Each is looked for on the disk whenever the agent is read.
_MAX_FILES = 2000
# What Node and Python add to a name, to find the script that it stands for.
_IMPLIED = (".js", ".mjs", ".cjs", ".ts", ".py", "/index.js", "/__main__.py")
_HOST_FOLDERS = (".claude", ".codex", ".opencode", ".pi")
_PROJECT = "\ue000"  # Stands for the project's folder, whose own name might split into words.
_PROJECT_VARIABLE = re.compile(
    r"\$\{(?:CLAUDE_PROJECT_DIR|PWD)(?::?[-?][^}]{0,80})?\}|\$(?:CLAUDE_PROJECT_DIR|PWD)\b"
    r"|(?:\$\(|`)(?:pwd|git rev-parse --show-toplevel)[)`]"
)
# A log that a hook writes to would end trust each time that the hook ran.
_OUTPUT = re.compile(r""">[ \t]*[^\s;&|()<>`$]+""")


def words_in(texts: Iterable[str]) -> tuple[str, ...]:
    """All that might be a path in these arguments and shell lines."""
    words: list[str] = []
    for text in texts:
        line = _OUTPUT.sub(" ", _PROJECT_VARIABLE.sub(_PROJECT, text))
        # Pieces are found inside quotes too, which may hold a line for `sh -c`.
        words += [text, line, *re.split(r"[\s;&|()<>=,`]+", re.sub("[\"']", "", line))]
        with suppress(ValueError):
            lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
            lexer.whitespace_split = True
            words += lexer
    distinct = tuple(word for word in dict.fromkeys(words) if word and "\0" not in word)
    if len(distinct) > _MAX_WORDS:
        raise Refused(f"its commands have over {_MAX_WORDS} words. Move long scripts into files.")
    return distinct


def find(words: tuple[str, ...], agent_path: str, extensions: list[str]) -> list[str]:
    """Each file that a word may mean, and each missing one that is plainly written as a path."""
    folder = os.path.dirname(os.path.abspath(agent_path))
    project = _project_of(folder)
    return _find(words, [folder, project] if project else [folder], project, extensions)


def counterparts(words: tuple[str, ...], agent_path: str, cwd: str) -> list[tuple[str, str]]:
    """For an agent that works elsewhere than at its project's top, as in a subfolder or a worktree.

    Each pair is a file that its words mean in the project, and what the same words mean in `cwd`.
    """
    project = _project_of(os.path.dirname(os.path.abspath(agent_path)))
    if not project or os.path.realpath(project) == os.path.realpath(cwd):
        return []
    relative = tuple(word for word in words if not os.path.isabs(word))
    found = ((top, path) for top in (project, cwd) for path in _find(relative, [top], top, []))
    names = dict.fromkeys(os.path.relpath(path, top) for top, path in found)
    return [(os.path.join(project, name), os.path.join(cwd, name)) for name in names]


def _find(
    words: tuple[str, ...], homes: list[str], project: str | None, extensions: list[str]
) -> list[str]:
    def meanings(word: str, bases: list[str]) -> list[str]:
        if _PROJECT in word:
            return [os.path.normpath(word.replace(_PROJECT, project))] if project else []
        if os.path.isabs(word) and not any(is_inside(word, home) for home in homes):
            return []
        return [os.path.normpath(os.path.join(base, word)) for base in bases]

    # A line may change to one of these first, as in `cd scripts && sh guard.sh`.
    named = [path for word in words for path in meanings(word, homes)]
    folders = list(dict.fromkeys(filter(os.path.isdir, named)))[:16]
    found = []
    for word in words:
        is_path = re.fullmatch(rf"(\.\.?|{_PROJECT})/[^\s;&|()<>\"'`]+", word)
        found += [path for path in meanings(word, homes) if is_path and not os.path.isdir(path)]
        found += filter(os.path.isfile, meanings(word, homes + folders))
        completed = (path + ending for path in meanings(word, homes) for ending in _IMPLIED)
        found += filter(os.path.isfile, completed)
    for word in extensions:
        found += [path for one in meanings(word, homes) for path in _files_under(one)]
    return found


def _files_under(folder: str) -> list[str]:
    walk = os.walk(folder, followlinks=True)
    paths = (f"{parent}/{name}" for parent, folders, files in walk for name in folders + files)
    first = list(islice(paths, _MAX_FILES + 1))
    if len(first) > _MAX_FILES:
        raise Refused(f"its extension {folder} has over {_MAX_FILES} files. Name its main file.")
    return sorted(filter(os.path.isfile, first))


def _project_of(folder: str) -> str | None:
    parts = folder.split("/")
    for index in reversed(range(len(parts))):
        if parts[index] in _HOST_FOLDERS:
            return "/".join(parts[:index]) or "/"
    return None
