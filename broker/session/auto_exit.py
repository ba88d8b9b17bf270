"""Whether a delegate quits by itself. Pure: no clock, file or process."""

from dataclasses import dataclass


@dataclass
class AutoExit:
    enabled: bool
    taken_over: bool = False

    def take_over(self) -> bool:
        """A person typed or pressed Escape. True if they should be told that the window stays."""
        is_news = self.enabled and not self.taken_over
        self.taken_over = True
        return is_news

    def hand_back(self, *, enabled: bool = True) -> None:
        self.enabled, self.taken_over = enabled, False

    def run_ended(self, status: str, *, has_work: bool) -> bool:
        """Whether to quit now."""
        return self.enabled and not self.taken_over and status == "done" and not has_work
