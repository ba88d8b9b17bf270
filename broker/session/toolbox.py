"""The tools and slash commands of one session, as its host registers and calls them."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from broker.rpc.wire import Handler
from broker.session.protocol import (
    Completion,
    Declarations,
    DeclaredCommand,
    DeclaredTool,
    ToolOutput,
)
from mailbus.errors import Refused
from mailbus.text import printable
from mailbus.tools import Command, Tool


class Toolbox:
    def __init__(self, env: dict[str, str], switches: Callable[[], Mapping[str, bool]]) -> None:
        """`switches` names the tools that come and go. A host registers those as hidden."""
        self._env, self._switches = env, switches
        self._tools: dict[str, Tool] = {}
        self._commands: dict[str, Command] = {}

    def add(self, tools: Iterable[Tool] = (), commands: Iterable[Command] = ()) -> None:
        self._tools |= {tool.name: tool for tool in tools}
        self._commands |= {command.name: command for command in commands}

    def calls(self) -> dict[str, Handler]:
        return {
            "declarations": self.declarations,
            "tool": self._call_tool,
            "command": self._run_command,
            "complete": self._complete,
        }

    def declarations(self) -> Declarations:
        hidden = self._switches()
        return Declarations(
            [DeclaredTool(**t.declaration(), hidden=n in hidden) for n, t in self._tools.items()],
            [DeclaredCommand(one.name, one.description) for one in self._commands.values()],
            self._env,
        )

    async def _call_tool(self, name: str, arguments: dict[str, Any]) -> ToolOutput:
        if name not in self._tools:
            raise Refused(f"This session has no tool {name!r:.60}.")
        output = await self._tools[name].call(arguments)
        return ToolOutput(output.text, list(output.keys))

    async def _run_command(self, name: str, line: str) -> str:
        return printable(await self._command(name).handler(line))

    def _complete(self, name: str, typed: str) -> list[Completion]:
        return [
            Completion(value, value.split()[-1], description)
            for value, description in self._command(name).complete(typed)
        ]

    def _command(self, name: str) -> Command:
        if name not in self._commands:
            raise Refused(f"This session has no command {name!r:.60}.")
        return self._commands[name]
