"""What delegation tells a host about a launch, and what listeners may add to it."""

from typing import NamedTuple

from broker.delegation.model import Delegation, Limits

LAUNCH = "session:launch"


class LaunchSpec(NamedTuple):
    """A delegate about to be started, or reopened."""

    delegation: Delegation
    prompt_file: str
    limits: Limits  # These bind the delegate, whichever caller supplies its environment.
    session_file: str | None  # Its conversation so far, if it has run before.


class Launch:
    """The payload of `session:launch`. A listener may extend `args` and `env`."""

    def __init__(self, agent: str, args: list[str], env: dict[str, str]) -> None:
        self._agent, self.args, self.env = agent, args, env

    @property
    def agent(self) -> str:
        return self._agent
