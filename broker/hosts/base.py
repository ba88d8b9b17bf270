"""What the broker needs to know of a kind of agent program, to launch it and to listen to it."""

from abc import ABC, abstractmethod

from broker.agents.agent import Agent
from broker.caller import Caller
from broker.delegation.spec import LaunchSpec
from broker.placements import launcher
from broker.rpc.wire import Peer
from broker.session.connection import HostConnection

# Our own tools, which an agent's restriction may name on any host.
MAIL_TOOLS = tuple(f"session_mail_{verb}" for verb in ("list", "send", "ask", "reply"))
PARENTS_TOOLS = ("delegate", "delegation_status", "delegation_close", "delegation_resume")


class Host(ABC):
    name: str
    has_session = True  # It holds a conversation, and attaches to a broker of its own.
    hides_drafts = False  # Its adapter cannot see a line that a person has half typed.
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

    async def check_credentials(self, agent: Agent, caller: Caller) -> None:
        """Refuse a caller who could not run an agent that another caller has queued."""
        await self.check(agent, caller)

    def is_read_only(self, caller: Caller) -> bool:
        """Whether a parent on this host may only read."""
        return False

    @abstractmethod
    def command(self, spec: LaunchSpec, caller: Caller) -> tuple[list[str], dict[str, str]]:
        """The delegate's arguments, and what to add to its environment."""

    def asks_before_starting(self, caller: Caller) -> bool:
        """Whether it will put a question to a person, such as on trust, before it can attach."""
        return False

    def wrap(self, args: list[str]) -> list[str]:
        """What the pane really runs, once `session:launch` listeners have had the arguments."""
        return args

    def first_program(self) -> list[str]:
        """What a new place runs, to fetch its plan from the broker whose socket follows."""
        return launcher.command()

    def connection(self, peer: Peer, version: str) -> HostConnection:
        return HostConnection(self.name, peer, version)
