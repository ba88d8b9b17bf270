"""What the broker needs to know of a kind of agent program, to launch it and to listen to it."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from broker.caller import Caller
from broker.delegation.agent import Agent
from broker.delegation.states import Delegation
from broker.link import Link
from broker.wire import Peer

# Our own tools, which an agent's restriction may name on any host.
MAIL_TOOLS = tuple(f"session_mail_{verb}" for verb in ("list", "send", "ask", "reply"))
PARENTS_TOOLS = ("delegate", "delegation_status", "delegation_close", "delegation_resume")


class Job(NamedTuple):
    """A delegate about to be started, or reopened."""

    delegation: Delegation
    prompt_file: str
    trusted: bool  # Whether its parent trusts the folder that it will work in.
    session_file: str | None  # Its conversation so far, if it has run before.


class Host(ABC):
    name: str
    has_session = True  # It holds a conversation, and attaches to a broker of its own.
    identity_variables: tuple[str, ...] = ()

    def agent_folder(self, caller: Caller) -> str | None:
        """Where this host's users keep their agent files."""
        return None

    @abstractmethod
    def review(self, agent: Agent, caller: Caller) -> Agent:
        """The agent in this host's own names for tools and levels. Quick, and raises Refused."""

    @abstractmethod
    async def check(self, agent: Agent, caller: Caller) -> Agent:
        """As `review`, with every check that a launch needs, however slow."""

    @abstractmethod
    def command(self, job: Job, caller: Caller) -> tuple[list[str], dict[str, str]]:
        """The delegate's arguments, and what to add to its environment."""

    def asks_before_starting(self, caller: Caller) -> bool:
        """Whether it will put a question to a person, such as on trust, before it can attach."""
        return False

    def wrap(self, args: list[str]) -> list[str]:
        """What the pane really runs, once `session:launch` listeners have had the arguments."""
        return args

    def link(self, peer: Peer, version: str) -> Link:
        return Link(self.name, peer, version)
