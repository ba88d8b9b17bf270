"""What a model's responses used, and why a provider refused one, from Codex's notifications."""

from broker.delegation.account import Usage
from broker.hosts.codex.app_server import Json
from broker.session.failures import Cause


class Meter:
    """Codex repeats a thread's last count when it resumes, compacts or meets a limit."""

    def __init__(self) -> None:
        self._totals: dict[str, Json] = {}
        self._have_run: set[str] = set()

    def follow(self, method: str, params: Json) -> Usage | None:
        """What a response used, if this is the first news of one."""
        thread_id = params["threadId"]
        if method == "turn/started":
            self._have_run.add(thread_id)
        if method != "thread/tokenUsage/updated":
            return None
        total, last = params["tokenUsage"]["total"], params["tokenUsage"]["last"]
        before, self._totals[thread_id] = self._totals.get(thread_id), total
        if thread_id not in self._have_run or total == before:
            return None
        read, written = last["cachedInputTokens"], last["cacheWriteInputTokens"]
        return Usage(
            max(last["inputTokens"] - read - written, 0), last["outputTokens"], read, written
        )


def cause_of(error: Json, rate_limits: Json) -> Cause:
    """`rate_limits` is Codex's latest word on them. The error's own text has only the minute."""
    info = error.get("codexErrorInfo") or ""
    code, details = (info, {}) if isinstance(info, str) else next(iter(info.items()))
    windows = filter(None, (rate_limits.get("primary"), rate_limits.get("secondary")))
    resets = (one["resetsAt"] for one in windows if one["usedPercent"] >= 100)
    status = details.get("httpStatusCode") if isinstance(details, dict) else None
    return Cause(code, status, resets_at=max(filter(None, resets), default=None))
