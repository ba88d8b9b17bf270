"""`config`."""

import os

import click

from mailbus import settings, settings_file
from mailbus.cli import common


def _complete_key(_ctx: click.Context, _param: click.Parameter, typed: str) -> list[str]:
    return [key for key in settings.KEYS if key.startswith(typed)]


_key_argument = click.argument("key", shell_complete=_complete_key)
_project_option = click.option(
    "--project", is_flag=True, help="Only this checkout's own values, which its worktrees share."
)


@click.group(epilog="\n\n".join(f"{key}: {one.help}" for key, one in settings.KEYS.items()))
def config() -> None:
    """Show and change the settings.

    They are kept in $XDG_CONFIG_HOME/mailbus/config.toml, and a change reaches live sessions.

    \b
      mailbus config set post-edit 'ruff format "$@"' --project
      mailbus config set post-edit-files '*.py' --project
    """


@config.command()
@_key_argument
@_project_option
def get(key: str, project: bool) -> None:
    """Print the value that applies in this folder."""
    settings.declared(key)
    value, origin = settings_file.current(os.environ, os.getcwd())[key]
    if origin == "project" or not project:
        common.write_text(settings_file.as_text(value))


# So that a value such as -1 is refused by its key's name, and not as an unknown option.
@config.command("set", context_settings={"ignore_unknown_options": True})
@_key_argument
@click.argument("value")
@_project_option
def set_value(key: str, value: str, project: bool) -> None:
    """Set a value, for every project or for this one."""
    _change(key, value, project)


@config.command()
@_key_argument
@_project_option
def unset(key: str, project: bool) -> None:
    """Remove a value, so that the user's or the default applies."""
    _change(key, None, project)


@config.command("list")
@_project_option
@common.json_option
def list_values(project: bool, as_json: bool) -> None:
    """Print each value that applies in this folder, and where it comes from."""
    values = settings_file.current(os.environ, os.getcwd())
    if project:
        values = {key: found for key, found in values.items() if found[1] == "project"}
    if as_json:
        common.write_json(
            {"key": key, "value": value, "origin": origin}
            for key, (value, origin) in values.items()
        )
    else:
        common.write_text(settings_file.as_lines(values))


def _change(key: str, value: str | None, project: bool) -> None:
    common.refuse_in_a_limited_shell()
    lines = settings_file.update(os.environ, os.getcwd(), {key: value}, project=project)
    common.write_text("\n".join(lines))
