"""Showing the settings, and changing their file without disturbing the rest of it."""

import os
import stat
from collections.abc import Mapping, MutableMapping
from typing import Any

from mailbus import files, settings
from mailbus.errors import Refused
from mailbus.settings import KEYS, PROJECTS, Value

_LOCK_PATIENCE = 10


def current(env: Mapping[str, str], cwd: str) -> dict[str, tuple[Value, str]]:
    """Each key's value in a folder, and its origin: "project", "user" or "default"."""
    for_user, for_project = settings.layers(env, cwd)
    return {
        **{key: (declared.default, "default") for key, declared in KEYS.items()},
        **{key: (value, "user") for key, value in for_user.items()},
        **{key: (value, "project") for key, value in for_project.items()},
    }


def describe(env: Mapping[str, str], cwd: str) -> str:
    """The current settings, for a person or a model."""
    return as_lines(current(env, cwd))


def as_lines(values: Mapping[str, tuple[Value, str]]) -> str:
    return "\n".join(
        f"{key} = {_shown(value)} ({origin})" for key, (value, origin) in values.items()
    )


def as_text(value: Value) -> str:
    """A value as one would type it."""
    return ",".join(value) if isinstance(value, tuple) else str(value)


def update(
    env: Mapping[str, str], cwd: str, changes: Mapping[str, object], *, project: bool
) -> list[str]:
    """Apply every change or none, and return lines that say what changed. None unsets a key."""
    import filelock

    for key in changes:
        settings.declared(key)
    wanted = {
        key: None if given is None else settings.check(key, given) for key, given in changes.items()
    }
    files.make_folder(settings.folder(env))
    lock = f"{settings.folder(env)}/.config.lock"
    try:
        with filelock.FileLock(lock, timeout=_LOCK_PATIENCE, mode=0o600):
            for_user, for_project = settings.layers(env, cwd)
            before = for_project if project else for_user
            if differing := {key: new for key, new in wanted.items() if new != before.get(key)}:
                _write(env, settings.project_of(cwd) if project else None, differing)
    except filelock.Timeout:
        raise Refused(f"Another program holds {lock}. Try again when it has ended.") from None

    scope = f"project {settings.project_of(cwd)}" if project else "user"
    lines = [
        f"{key}: {_shown(before.get(key))} -> {_shown(new)} ({scope})"
        for key, new in differing.items()
    ] or ["Nothing changed."]
    if not project:
        lines += [
            f"This project's own {key}, {_shown(for_project[key])}, still applies here."
            for key in wanted
            if key in for_project
        ]
    if (command := wanted.get("post-edit")) and not settings.takes_files(str(command)):
        lines.append('The command has no "$@", so it runs without the names of the changed files.')
    return lines


def _shown(value: Value | None) -> str:
    if value is None:
        return "unset"
    text = as_text(value)
    return text if text and text.isprintable() else repr(text)


def _write(
    env: Mapping[str, str], project: str | None, changes: Mapping[str, Value | None]
) -> None:
    import tomlkit

    document = tomlkit.parse(settings.source(env))
    table: MutableMapping[str, Any] = document
    if project is not None:
        if any("\ud800" <= character <= "\udfff" for character in project):
            raise Refused(f"TOML cannot hold the path {project!r}. Give the folder a UTF-8 name.")
        table = table.setdefault(PROJECTS, tomlkit.table(is_super_table=True))
        table = table.setdefault(project, {})
    for key, value in changes.items():
        if value is None:
            del table[key]
        else:
            table[key] = list(value) if isinstance(value, tuple) else value

    target = os.path.realpath(settings.path(env))  # A link into a dotfiles folder stays a link.
    mode = stat.S_IMODE(os.stat(target).st_mode) if os.path.exists(target) else 0o600
    if not mode & stat.S_IWUSR:
        raise Refused(f"{target} is read-only. Make it writable, or change it where it is made.")
    files.replace(target, tomlkit.dumps(document).encode())
    os.chmod(target, mode)
