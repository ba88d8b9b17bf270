"""A tool for reading, for a delegate that has no shell. Codex itself reads only in its shell."""

from msgspec import Struct

from broker.delegation.model import Delegation
from broker.hosts.codex import tools
from broker.hosts.codex.app_server import AppServer, Json
from broker.rpc import typed
from mailbus.errors import Refused

_PROGRAMS = {"cat": "read", "head": "read", "tail": "read", "wc": "read"}
_PROGRAMS |= {name: name for name in ("grep", "find", "ls")}
_ACTIONS_OF_FIND = ("-exec", "-execdir", "-ok", "-okdir")
_MAX_OUTPUT = 32 * 1024


class _Call(Struct):
    program: str
    args: list[str] = []


def declarations(delegation: Delegation) -> list[Json]:
    if not (programs := _programs(delegation)):
        return []
    properties = {
        "program": {"type": "string", "enum": programs},
        "args": {"type": "array", "items": {"type": "string"}},
    }
    description = (
        "Read or search files with one standard program. There is no shell, so no pipes or "
        "wildcards. Output is cut at 32 KiB: go on with tail -n +LINE."
    )
    parameters = {"type": "object", "properties": properties, "required": ["program", "args"]}
    return [{"name": tools.READ_FILES, "description": description, "parameters": parameters}]


async def run(server: AppServer, delegation: Delegation, cwd: str, arguments: Json) -> str:
    call = typed.convert(arguments, _Call, f"The call of {tools.READ_FILES}")
    if call.program not in _programs(delegation):
        raise Refused(f"This agent can use only {', '.join(_programs(delegation))}.")
    if call.program == "find" and {*call.args} & {*_ACTIONS_OF_FIND}:
        raise Refused("This agent cannot have find run a command.")
    done = await server.call(
        "command/exec",
        command=[call.program, *call.args],
        cwd=cwd,
        sandboxPolicy={"type": "readOnly"},
        outputBytesCap=_MAX_OUTPUT,
    )
    return f"Exit code {done['exitCode']}\n{done['stdout']}{done['stderr']}"


def _programs(delegation: Delegation) -> list[str]:
    if tools.allows(delegation, "shell"):
        return []
    return [program for program, tool in _PROGRAMS.items() if tools.allows(delegation, tool)]
