"""The user's settings, read afresh at each use so that a change reaches live sessions."""

import os
import tomllib
from collections.abc import Mapping
from typing import NamedTuple

from mailbus.errors import Refused


class Settings(NamedTuple):
    post_edit: str = ""
    post_edit_files: tuple[str, ...] = ()
    max_delegates: int = 16
    hop_limit: int = 5
    agent_dirs: tuple[str, ...] = ()


def folder(env: Mapping[str, str]) -> str:
    config = env.get("XDG_CONFIG_HOME", "")
    home = env.get("HOME") or os.path.expanduser("~")
    return f"{config if os.path.isabs(config) else f'{home}/.config'}/mailbus"


def load(env: Mapping[str, str], cwd: str) -> Settings:
    """The settings that apply in a folder."""
    path = f"{folder(env)}/config.toml"
    try:
        with open(path, encoding="utf-8-sig") as file:
            stored = tomllib.loads(file.read())
        return Settings(**{key.replace("-", "_"): value for key, value in stored.items()})
    except FileNotFoundError:
        return Settings()
    except (ValueError, TypeError) as error:
        raise Refused(f"{path} cannot be read: {error}") from None
