"""Why a model's provider failed a run, from what the host says of it."""

import re

from msgspec import Struct

from broker.delegation.account import Account, Reason
from broker.session import resets

_READ = 8000  # An error may go on to quote the whole request.

# The names that hosts and providers give. One that says little, such as `invalid_request`,
# `api_error` or `server_error`, is left out, so that the status or the text decides.
_CODES: dict[Reason, str] = {
    "output-limit": "max_output_tokens",
    "budget": "max_turns",
    "context": """contextWindowExceeded context_length_exceeded prompt_too_long request_too_large
        model_context_window_exceeded model_max_prompt_tokens_exceeded""",
    "usage-limit": """rate_limit rate_limit_error rate_limit_exceeded rateLimitExceeded rate_limited
        billing_error insufficient_quota quota_exceeded usage_limit_reached usageLimitExceeded
        apiKeySpendLimitExceeded projectSpendLimitExceeded organizationSpendLimitExceeded
        RESOURCE_EXHAUSTED ThrottlingException ServiceQuotaExceededException""",
    "auth": """authentication_failed authentication_error permission_error oauth_org_not_allowed
        cloud_credential_error account_on_hold unauthorized invalid_api_key usage_not_included
        UNAUTHENTICATED PERMISSION_DENIED AccessDeniedException ExpiredTokenException
        UnrecognizedClientException""",
    "provider": """overloaded overloaded_error serverOverloaded flexUnavailable
        ModelNotReadyException""",
}
_BY_CODE = {code: reason for reason, codes in _CODES.items() for code in codes.split()}
_BY_STATUS: dict[int, Reason] = {
    401: "auth",
    402: "usage-limit",
    413: "context",
    429: "usage-limit",
}

# The first that matches counts. Bedrock's "Too many tokens" is a rate, and not a size.
_PHRASES: dict[Reason, str] = {
    "output-limit": r"output token maximum|reason: max_output_tokens",
    "context": r"(prompt|input) (is )?too long|context[ _](window|length|size)|request too large"
    r"|token count.{0,30} exceeds|maximum (prompt|allowed input) length|model token limit"
    r"|reduce the length of the messages|range of input length",
    "usage-limit": r"(usage|rate|spend|spending)[ _-]?limit|(hit|reached) your .{0,30}limit|quota"
    r"|too many (requests|tokens)|throttl|credit balance|insufficient (credits|balance)"
    r"|out of (extra usage|credits|budget)|(hour|daily|weekly|monthly) limit reached",
    "auth": r"(invalid|incorrect|missing|no) (x-)?api[ -]key|api key (not valid|expired)|/login"
    r"|unauthorized|authentication failed|not logged in|(log|sign) in again"
    r"|token.{0,40} (expired|revoked|invalid)|could not load credentials",
    "provider": r"moderation|flagged",
}
# Some refusals come as a limit, although no wait would end them or nothing was used up.
_NO_LIMITS: dict[Reason, str] = {
    "context": r"request too large|required for (long|1M) context",
    "provider": r"overloaded",
}
_CODE_IN_BODY = r"""\b(?:code|type|status)\\*["']: ?\\*["'](\w+)|\b(\w+Exception)\b"""
_STATUS_IN_TEXT = r"""(?i)(?:^|error:? \(?|rejected \(|status:? |\bcode\\*["']?: ?)([45]\d\d)\b"""


class Cause(Struct, frozen=True, omit_defaults=True):
    """The structured facts that a host has about an error."""

    code: str = ""  # The host's or the provider's own name for it.
    status: int | None = None  # HTTP
    retry_after: float | None = None  # Seconds
    resets_at: float | None = None  # Seconds since the epoch


def classify(cause: Cause, text: str, now: float) -> Account:
    """What is not known to be anything else is `provider`. Only a usage limit has `resets_at`."""
    text = text[:_READ]
    reason = _reason(cause, text)
    if reason == "usage-limit":
        reason = _first_match(_NO_LIMITS, text) or reason
    if reason != "usage-limit":
        return Account(reason)
    after_wait = None if cause.retry_after is None else now + cause.retry_after
    moments = (cause.resets_at, after_wait, *resets.named_in(text, now))
    return Account(reason, next((one for one in moments if resets.is_credible(one, now)), None))


def _reason(cause: Cause, text: str) -> Reason:
    in_text = re.search(_STATUS_IN_TEXT, text)
    status = cause.status or (int(in_text[1]) if in_text else 0)
    codes = (cause.code, *map("".join, re.findall(_CODE_IN_BODY, text)))
    if named := next((_BY_CODE[code] for code in codes if code in _BY_CODE), None):
        return named
    if status >= 500:
        return "provider"
    # A 403 is also how some say that a plan is used up, or that moderation has refused.
    otherwise: Reason = "auth" if status == 403 else "provider"
    return _BY_STATUS.get(status) or _first_match(_PHRASES, text) or otherwise


def _first_match(patterns: dict[Reason, str], text: str) -> Reason | None:
    return next((reason for reason, one in patterns.items() if re.search(one, text, re.I)), None)
