"""What a host's adapter and its broker say to each other. hosts/client/protocol.ts mirrors it.

An upgrade replaces a broker under adapters that stay in memory, so every addition has a default.
"""

from typing import Any, Literal

from msgspec import Struct

VERSION = 2

Level = Literal["info", "warning", "error"]
Status = Literal["done", "failed", "stopped"]
# A person stops a turn. When anything else cuts one short, it is interrupted.
TurnStatus = Status | Literal["interrupted"]


class Step(Struct, frozen=True, omit_defaults=True):
    """One thing that happened in a turn.

    said      The model wrote `text`.
    tool      It called a tool.
    finished  It ended a message, and called no tool.
    cut       Its message reached the output limit.
    dropped   The host threw away what the model last said, to ask it again.
    asked     The host put a question to a person.
    """

    kind: Literal["said", "tool", "finished", "cut", "dropped", "asked"]
    text: str = ""


class Work(Struct, frozen=True):
    """Something that goes on in the background, between turns too.

    helper   It will end, as a subagent does.
    job      It may never end, as a server does not. If it does, the host starts a turn.
    process  Likewise, but the host does nothing when it ends.
    news     The host is about to start a turn by itself, unless it thinks again.
    """

    id: str
    kind: Literal["helper", "job", "process", "news"]
    label: str = ""


class Entry(Struct, frozen=True):
    """An item for the conversation. A host stores it once for each key."""

    key: str
    text: str
    headline: str
    preview: str
    as_prompt: bool


class CannotStart(Struct):
    """An answer to `show`: no turn can start, and asking again would not help."""

    cannot_start: str


class View(Struct, frozen=True):
    footer: str
    guarding: bool  # Whether the host must call `admit` before each turn and tool call.
    tools: dict[str, bool]  # Those that come and go, and whether each is on.


class DeclaredTool(Struct):
    name: str
    description: str
    parameters: dict[str, Any]  # A JSON Schema.
    hidden: bool


class DeclaredCommand(Struct):
    name: str
    description: str


class Declarations(Struct):
    """What a host registers, and the variables that make its shell count as the session."""

    tools: list[DeclaredTool] = []
    commands: list[DeclaredCommand] = []
    env: dict[str, str] = {}


class ToolOutput(Struct):
    text: str
    keys: list[str]  # The items in it, for the host to report once it has stored the output.


class Completion(Struct):
    value: str
    label: str
    description: str
