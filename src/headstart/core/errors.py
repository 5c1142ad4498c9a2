"""Every way in which a call can fail, each with its HTTP status and error code."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

from headstart.core.types import Header, UpstreamApi

# Why an attempt failed. The first four are the target's fault, and the rest the request's.
Cause: TypeAlias = Literal[
    "account", "quota", "overload", "model_gone", "context_overflow", "unsupported", "policy", "malformed"
]
TARGETS_FAULTS: tuple[Cause, ...] = ("account", "quota", "overload", "model_gone")


class UserError(Exception):
    """Bad configuration or input to a command. The message names the cause and the fix."""


class DatabaseUnavailable(UserError):
    """The database is down, full, locked or unreadable. The same work may succeed later."""


class ClientLeft(Exception):
    """A write to the client failed. Any other `ConnectionError` is a fault, and the client is told."""


class CallError(Exception):
    """A failed call. The server renders it in the client's own format."""

    status = 500
    code = "internal_error"
    cause: Cause | None = None  # None if no target had a part in it
    reason = ""  # the cause in a few words of our own, which are safe to log
    lasting = False  # the target will fail every call until somebody acts, or its day's quota is renewed

    def __init__(self, message: str, *, retry_after: float | None = None, reason: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.retry_after = retry_after
        self.reason = reason or self.reason

    @property
    def retryable(self) -> bool:
        """Whether another target might answer: it may well accept what this one refused."""
        return self.cause not in (None, "policy")

    @property
    def transient(self) -> bool:
        """Whether the same target might answer after a short wait."""
        return self.cause in ("quota", "overload") and not self.lasting

    @property
    def brief(self) -> str:
        """As much of the message as a record keeps."""
        return self.message[:500]

    @property
    def for_log(self) -> str:
        """The failure in our own words. A provider's may quote a prompt or a key."""
        return self.reason or self.message


class InternalError(CallError):
    """A bug in the gateway. The details go to the log, not to the client."""

    def __init__(self) -> None:
        super().__init__("the gateway failed; its log has the cause")


class BadRequest(CallError):
    """The client's request is invalid."""

    status, code = 400, "invalid_request"

    @property
    def for_log(self) -> str:
        return self.code.replace("_", " ")  # the message may quote the request


class Unsupported(BadRequest):
    """A target cannot honour this request. The message names the feature."""

    code = "unsupported_feature"


class ContextOverflow(Unsupported):
    """The prompt does not fit the context window. Each API has its own spelling, which agents act on."""

    code, cause = "context_length_exceeded", "context_overflow"


class PreviousResponseNotFound(BadRequest):
    """`previous_response_id` is unknown, expired or another key's."""

    code = "previous_response_not_found"  # OpenAI's, on which clients send the whole history instead


class Unauthorized(CallError):
    """The gateway key is missing, unknown or revoked."""

    status, code = 401, "invalid_api_key"


class Forbidden(CallError):
    """The caller may not do this."""

    status, code = 403, "forbidden"


class NotFound(CallError):
    """No such path or stored object."""

    status, code = 404, "not_found"


class UnknownModel(NotFound):
    """The request's `model` is neither a route nor a target."""

    code = "model_not_found"


class TooSlow(CallError):
    """The client took too long to send its request."""

    status, code = 408, "request_timeout"


class TooLarge(CallError):
    """The request is over a size limit."""

    status, code = 413, "request_too_large"


class RateLimited(CallError):
    """One of the gateway's own rate or concurrency limits refused the call."""

    status, code, cause = 429, "rate_limit_exceeded", "quota"


class OverKeyLimit(RateLimited):
    """The caller's key is over one of its rate limits."""


class OverSpent(CallError):
    """The caller's key has reached its spend limit."""

    status, code = 429, "insufficient_quota"


class Unavailable(CallError):
    """Something that the gateway needs, such as a store or a model, is down."""

    status, code = 503, "unavailable"


class ConnectFailed(CallError):
    """No connection to the provider could be made, so it never saw the request."""

    status, code, cause, reason = 502, "upstream_unreachable", "overload", "unreachable"


class BrokenAnswer(CallError):
    """The answer was cut short or could not be read."""

    status, code, cause, reason = 502, "upstream_broken", "overload", "its answer broke off"


class StaleConnection(BrokenAnswer):
    """The server closed a kept-alive connection just as it was reused, so it most likely read nothing."""


class TimedOut(CallError):
    """The provider did not answer within one of the route's timeouts."""

    status, code, cause, reason = 504, "upstream_timeout", "overload", "timed out"


class Refused(CallError):
    """The provider's own error, kept whole so that a client of the same API gets it unchanged."""

    code = "upstream_error"
    target = ""  # whose it is

    def __init__(
        self,
        message: str,
        *,
        status: int,
        api: UpstreamApi,
        body: bytes = b"",
        frame: bytes = b"",
        headers: Sequence[Header] = (),
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message, retry_after=retry_after)
        self.status = status
        self.api = api
        self.body = body  # the error document
        self.frame = frame  # the SSE frame that carried it, if it came inside a stream
        self.headers = headers
        # A first guess, until `providers.causes` has read what it says.
        self.cause = "quota" if status == 429 else "malformed" if status in (400, 413, 422) else "overload"

    @property
    def for_log(self) -> str:
        return f"{self.reason or 'refused'} ({self.cause}, status {self.status})"
