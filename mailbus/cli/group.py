"""A command group that imports lazily, and turns our errors into messages and exit codes."""

import importlib
import os
import sys
from collections.abc import Mapping
from typing import Any

import click

from mailbus import sandbox
from mailbus.cli.common import EXIT_REFUSED, EXIT_TIMED_OUT, remark
from mailbus.errors import MailbusError, Refused, TimedOut, explain, suggest

# These need only files. The others would take every process for dead, or wait on a socket.
_WORK_IN_A_SANDBOX = (
    "send",
    "scan",
    "reply",
    "list",
    "log",
    "show",
    "agents",
    "config",
    "completion",
)


class LazyGroup(click.Group):
    """`sections` maps each heading of the help to its commands, as name: "module:attribute"."""

    def __init__(self, *args: Any, sections: Mapping[str, Mapping[str, str]], **kwargs: Any):
        super().__init__(*args, **kwargs)
        self._sections = sections
        self._places = {name: place for part in sections.values() for name, place in part.items()}

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self._places)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self._places:
            if ctx.resilient_parsing:
                return None
            ctx.fail(f"No such command {cmd_name!r}.{suggest(cmd_name, self._places)}")
        module, _, attribute = self._places[cmd_name].partition(":")
        command: click.Command = getattr(importlib.import_module(module), attribute)
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, rest = super().resolve_command(ctx, args)
        is_harmless = name in _WORK_IN_A_SANDBOX or rest in (["-h"], ["--help"])
        if not is_harmless and not ctx.resilient_parsing and sandbox.is_active():
            raise Refused(
                f"`mailbus {name}` cannot work in this shell's sandbox. {sandbox.WAY_OUT}"
            )
        return name, command, rest

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, self._places))
        for heading, names in self._sections.items():
            commands = {name: self.get_command(ctx, name) for name in names}
            with formatter.section(heading):
                formatter.write_dl(
                    [(n.ljust(width), c.get_short_help_str(64)) for n, c in commands.items() if c]
                )

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (MailbusError, OSError) as error:
            remark(explain(error))
            ctx.exit(EXIT_TIMED_OUT if isinstance(error, TimedOut) else EXIT_REFUSED)
        except KeyboardInterrupt:
            sys.stderr.flush()
            os._exit(130)
