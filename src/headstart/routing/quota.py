"""Keeps a target within its rate limits, so that traffic moves before the provider has to answer 429.

There are two sources. `rpm` and `tpm` in the configuration are counted here, over a sliding minute. The
provider's rate-limit headers say what is left of its own count, from which we take what has been sent since.

Hedges get only what calls leave spare, since a hedge that takes a later call's place makes that call fail.
"""

import functools
import logging
import math
import re
import time
from collections import deque
from collections.abc import AsyncIterator, Iterable
from contextlib import AbstractAsyncContextManager
from datetime import datetime

from msgspec import Struct

from headstart.config.providers import ModelConfig
from headstart.core.errors import RateLimited, Refused
from headstart.core.handler import Answer, AttemptHandler, layer, peek
from headstart.core.record import AttemptRecord
from headstart.core.request import Request, per_request
from headstart.core.types import Header
from headstart.prompt.tokens import Estimate
from headstart.providers.causes import duration
from headstart.providers.target import Target
from headstart.routing.send_rate import SendRate
from headstart.wire.request.output_limit import output_limit

log = logging.getLogger(__name__)

NO_ROOM_FOR_HEDGE = "its rate limit has no room for a hedge"  # in a record's `passed_over`

_MINUTE = 60.0
_WINDOW = _MINUTE + 0.5  # the provider counts a request a little later than we do
_LOW = 0.02  # of a limit: with less left, other targets go first. Other clients draw on it too.
_USUAL_OUTPUT_TOKENS = 256  # held against `tpm` while a request that sets no limit runs
_MAX_ALLOWANCES = 16
_FOR_HEDGES = 0.8  # of a limit: hedges stop once so much is in use,
_UNREFILLED = 0.5  # or so much of one that gives nothing back until its reset
_QUIET_SECONDS = 300.0  # between lines in the log
_HEADER = re.compile(r"(?:x-|anthropic-)?ratelimit-(.*?)-?(limit|remaining|reset)-?(.*)")


class QuotaFull(RateLimited):
    """A target's `rpm` or `tpm` has no room for this attempt, which was not sent."""


class _Sent(Struct, gc=False):
    """One attempt, with the totals of all that had been sent up to and including it."""

    at: float
    tokens: int
    total_requests: int
    total_prompt: int


class _Allowance(Struct, gc=False):
    """One of the provider's limits, such as input tokens a minute, as its headers last gave it."""

    in_tokens: bool
    limit: float
    remaining: float
    sent: int  # our own total at that time, in the same unit
    read_at: float
    reset: float  # seconds from then until it is whole again

    def left(self, sent: int, now: float) -> float:
        if now >= self.read_at + self.reset:
            self.remaining, self.sent, self.read_at = max(self.limit, 1), sent, now
        return self.remaining - (sent - self.sent)


class Quota:
    """What one target has been sent lately, and what room that leaves. Each worker has an equal share."""

    def __init__(self, workers: int = 1) -> None:
        self._workers = workers
        self._recent: deque[_Sent] = deque()  # only with `rpm` or `tpm`
        self._recent_tokens = self._total_requests = self._total_prompt = 0
        self._allowances: dict[str, _Allowance] = {}
        self.rate, self._logged_at = SendRate(), -math.inf
        self.reported_rpm: float | None = None  # the tightest limit on requests that the provider has told of

    def configured_wait(self, settings: ModelConfig, request: Request, now: float) -> float:
        """Seconds until `rpm` and `tpm` have room. A request larger than `tpm` passes once all is quiet."""
        recent = self._recent
        while recent and recent[0].at <= now - _WINDOW:
            self._recent_tokens -= recent.popleft().tokens
        if not recent:
            return 0.0
        requests = len(recent) + 1 - settings.rpm / self._workers if settings.rpm else 0
        tokens = (
            self._recent_tokens + _most_tokens(request) - settings.tpm / self._workers if settings.tpm else 0
        )
        wait = 0.0
        for sent in recent:
            if requests <= 0 and tokens <= 0:
                break
            requests, tokens, wait = requests - 1, tokens - sent.tokens, sent.at + _WINDOW - now
        return wait

    def reported_wait(self, target: Target, request: Request, now: float) -> float | None:
        """Seconds until the provider has room, by its headers: 0 if it has little, and None if plenty."""
        wait = None
        for each in self._allowances.values():
            need = min(_prompt_tokens(request), each.limit or 1) if each.in_tokens else 1
            short = need - each.left(self._total_prompt if each.in_tokens else self._total_requests, now)
            if short > 0:
                used = each.limit - each.remaining
                part = min(1.0, short / used) if target.quirks.quota_refills and used > 0 else 1.0
                wait = max(wait or 0.0, each.read_at + each.reset * part - now)
            elif -short < each.limit * _LOW - 1:
                wait = wait or 0.0
        return wait

    def admits_hedge(self, target: Target, request: Request, now: float) -> bool:
        """If not, the call's record and the log say so."""
        if self._has_spare(target, request, now):
            return True
        request.call.record.passed_over.setdefault(target.name, NO_ROOM_FOR_HEDGE)
        if now >= self._logged_at + _QUIET_SECONDS:
            self._logged_at = now
            log.warning("hedges at %s are held back, to leave its rate limit to calls", target.name)
        return False

    def _has_spare(self, target: Target, request: Request, now: float) -> bool:
        settings, rate, share = target.settings, self.rate, _FOR_HEDGES / self._workers
        rate.age(now)
        if rate.rpm > min(share * (settings.rpm or math.inf), _FOR_HEDGES * rate.learned_rpm(now)):
            return False
        if self.configured_wait(settings, request, now):
            return False
        if settings.rpm and len(self._recent) > share * settings.rpm:
            return False
        prompt = _prompt_tokens(request)
        if settings.tpm and max(rate.tpm, self._recent_tokens + prompt) > share * settings.tpm:
            return False
        reserve = 1 - (_FOR_HEDGES if target.quirks.quota_refills else _UNREFILLED)
        return all(
            each.left(self._total_prompt if each.in_tokens else self._total_requests, now)
            > reserve * each.limit + prompt * each.in_tokens
            for each in self._allowances.values()
        )

    def take(self, settings: ModelConfig, request: Request, now: float) -> _Sent:
        self._total_requests += 1
        self._total_prompt += _prompt_tokens(request) if self._allowances else 0
        sent = _Sent(
            now, _most_tokens(request) if settings.tpm else 0, self._total_requests, self._total_prompt
        )
        self.rate.count(now)
        if settings.rpm or settings.tpm:
            self._recent.append(sent)
            self._recent_tokens += sent.tokens
        return sent

    def settle(self, sent: _Sent, tokens: int) -> None:
        self.rate.count_tokens(tokens)
        if sent.tokens and self._recent and sent.total_requests >= self._recent[0].total_requests:
            self._recent_tokens += tokens - sent.tokens
            sent.tokens = tokens

    def read(self, sent: _Sent, headers: Iterable[Header], now: float) -> None:
        """Take in the rate-limit headers of the reply to `sent`."""
        found: dict[str, dict[str, str]] = {}
        for name, value in headers:
            if "ratelimit" in name and (meaning := _meaning(name)):
                found.setdefault(meaning[0], {})[meaning[1]] = value
        for name, fields in found.items():
            remaining, limit = fields.get("remaining", ""), fields.get("limit", "")
            if not _is_count(remaining):  # Azure writes -1 for "unknown"
                continue
            in_tokens, known = "token" in name and "output" not in name, self._allowances.get(name)
            if "output" in name and remaining != "0":  # no request says what it will use, so only none counts
                self._allowances.pop(name, None)
                continue
            total = sent.total_prompt if in_tokens else sent.total_requests
            if known.sent <= total if known else len(self._allowances) < _MAX_ALLOWANCES:
                most = int(limit) if _is_count(limit) else max(int(remaining), known.limit if known else 0)
                reset = max(1.0, _seconds_until(fields.get("reset", "")))
                self._allowances[name] = _Allowance(in_tokens, most, int(remaining), total, now, reset)
        if found:
            limits = [each.limit for each in self._allowances.values() if not each.in_tokens]
            self.reported_rpm = min(limits, default=None)


class QuotaLimit:
    """The layer that counts each attempt at a target against its quota, and reads the reply's headers."""

    def __init__(self, inner: AttemptHandler, target: Target, quota: Quota) -> None:
        self._inner, self._target, self._quota = inner, target, quota

    def __call__(self, request: Request, attempt: AttemptRecord) -> AbstractAsyncContextManager[Answer]:
        uncounted = request.call.options.direct and not self._target.has_quota
        return (self._inner if uncounted else self._counted)(request, attempt)

    @layer
    async def _counted(self, request: Request, attempt: AttemptRecord) -> AsyncIterator[Answer]:
        quota, settings, clock = self._quota, self._target.settings, request.call.clock
        now, limited = clock(), settings.rpm or settings.tpm
        if limited and (wait := quota.configured_wait(settings, request, now)):
            raise QuotaFull(f"{self._target.name} is at its rpm or tpm", retry_after=wait)
        sent = quota.take(settings, request, now)
        try:
            async with self._inner(request, attempt) as answer:
                answer = await peek(answer)
                quota.read(sent, answer.held[0].headers, clock())
                yield answer
        except Refused as error:
            quota.read(sent, error.headers, clock())
            if error.cause == "quota" and not attempt.tier:  # a tier may be full while the target is not
                quota.rate.refused(clock())
            raise
        finally:
            if limited:
                quota.settle(sent, attempt.usage.input_tokens + attempt.usage.output_tokens)


@per_request
def _prompt_tokens(request: Request) -> int:
    return Estimate(request).likely


def _most_tokens(request: Request) -> int:
    output = 0 if request.call.embeds else output_limit(request) or _USUAL_OUTPUT_TOKENS
    return _prompt_tokens(request) + output


@functools.lru_cache(maxsize=256)
def _meaning(header: str) -> tuple[str, str] | None:
    """Which limit a header is about, and which figure it holds. Vendors put the two in either order."""
    found = _HEADER.fullmatch(header)
    return (found[1] + found[3], found[2]) if found else None


def _is_count(text: str) -> bool:
    return text.isdecimal() and len(text) < 16


def _seconds_until(reset: str) -> float:
    """A duration, a number of seconds, a Unix time in seconds or milliseconds, or a timestamp."""
    try:
        if ":" in reset:
            return datetime.fromisoformat(reset).timestamp() - time.time()
        number = duration(reset) if reset.endswith(("s", "m", "h")) else float(reset)
    except ValueError:
        number = None
    if number is None or not 0 <= number < 1e14:
        return _MINUTE
    return number if number < 1e9 else (number / 1000 if number > 1e12 else number) - time.time()
