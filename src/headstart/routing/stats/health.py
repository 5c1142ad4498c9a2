"""Why each target is out of service: logged once, shared between workers, and shown on the dashboard.

The log gets our own words for a failure and never the provider's, which may quote a prompt or a key.
"""

import logging
import time
from functools import partial
from typing import Literal, TypeAlias

import msgspec
from msgspec import Struct

from headstart.core.errors import CallError, Cause, Refused
from headstart.core.services import Services
from headstart.routing.stats.circuit_breaker import CircuitBreaker

log = logging.getLogger(__name__)

State: TypeAlias = Literal["cooling_down", "out_of_quota", "bad_account", "retired"]

FOR_EMBEDDINGS = " (embeddings)"  # after a target's name: they have a breaker of their own

_STATES: dict[Cause, State] = {"quota": "out_of_quota", "account": "bad_account", "model_gone": "retired"}
_SPACE, _KEPT_SECONDS, _KEPT_BYTES = "health.v1", 3600.0, 1 << 20
_QUOTA_SECONDS = 60.0  # a pause may be as short as a second, and the limit outlast it
_MAX_TARGETS = 1024  # clients may name any model
_QUIET_SECONDS, _MAX_LINES = 300.0, 100  # in that time no line is repeated, and there are at most so many


class TargetHealth(Struct, frozen=True):
    """Why a target is out of service. Times are Unix seconds."""

    state: State
    cause: Cause
    reason: str
    status: int | None  # the provider's, if it answered
    since: float
    until: float  # when it gets its next trial
    lasting: bool = False


class _News(Struct, frozen=True):
    at: float
    health: TargetHealth | None  # None: it is back in service


class HealthBoard:
    """Holds every target's circuit breaker, so that what one worker finds out, all act on."""

    def __init__(self, services: Services) -> None:
        self._store, self._clock = services.store, services.clock
        self._breakers: dict[str, CircuitBreaker] = {}
        self._news: dict[str, _News] = {}
        self._configured_at = time.time()
        self._announced: set[str] = set()  # the targets that the log last called out of service
        self._logged: set[tuple[str, str]] = set()
        self._quiet_until = 0.0
        self._store.bound(_SPACE, _KEPT_BYTES)

    def breaker(self, target: str) -> CircuitBreaker:
        if target not in self._breakers and len(self._breakers) < _MAX_TARGETS:
            self._breakers[target] = CircuitBreaker(partial(self._note, target))
        return self._breakers.get(target) or CircuitBreaker()

    async def report(self) -> dict[str, TargetHealth]:
        """The targets that are out of service. A success ends that, as a quiet minute does a rate limit."""
        await self.refresh()
        out: dict[str, TargetHealth] = {}
        for target, news in self._news.items():
            if not (health := news.health) or _is_past(health):
                continue
            if target.endswith(FOR_EMBEDDINGS):  # routes and records know it by its plain name
                health = msgspec.structs.replace(health, reason=f"{health.reason}, for embeddings")
                out.setdefault(target.removesuffix(FOR_EMBEDDINGS), health)
            else:
                out[target] = health
        return out

    async def refresh(self) -> None:
        """Act on what other workers have found out."""
        for target, value in await self._store.items(_SPACE):
            news = msgspec.json.decode(value, type=_News)
            if target not in self._news or news.at > self._news[target].at:
                self._adopt(target, news)

    def reconfigured(self) -> None:
        """The new settings may hold the fix, so each target gets a trial at once."""
        self._configured_at = time.time()
        for breaker in self._breakers.values():
            breaker.allow_trial()

    def _adopt(self, target: str, news: _News) -> None:
        self._news[target], breaker, health = news, self.breaker(target), news.health
        if health is None:
            breaker.close()
            self._announced.discard(target)
            return
        # An account and its quota are every worker's, but another machine may be alone in its network fault.
        binding = health.cause != "overload" and news.at > self._configured_at
        now, left = self._clock(), health.until - time.time() if binding else 0.0
        breaker.take_out(now, now + left, lasting=health.lasting and binding)
        if news.at > self._configured_at:
            self._announced.add(target)

    def _note(self, target: str, error: CallError | None) -> None:
        breaker = self._breakers[target]
        if error is None:
            self._publish(target, None)
            if target in self._announced:
                self._announced.remove(target)
                log.info("%s is back in service", target)
            return
        cause, status = error.cause or "overload", error.status if isinstance(error, Refused) else None
        reason, why = error.reason or "failed", error.for_log if error.reason or status else "failed"
        if not (breaker.open and (error.lasting or error.transient)):
            if self._is_news(target, why):
                level = logging.WARNING if error.transient else logging.INFO
                log.log(level, "an attempt at %s failed: %s", target, why)
            return
        before, now = self._news[target].health if target in self._news else None, time.time()
        since, until = before.since if before else now, now + breaker.cooldown_until - self._clock()
        state = _STATES.get(cause, "cooling_down")
        self._publish(target, TargetHealth(state, cause, reason, status, since, until, error.lasting))
        known = target in self._announced and before is not None and before.cause == cause
        if not known and self._is_news(target, f"out: {cause}"):
            self._announced.add(target)
            log.warning(
                "%s is out of service: %s; its next trial is in %g s", target, why, round(until - now, 1)
            )

    def _publish(self, target: str, health: TargetHealth | None) -> None:
        news = self._news[target] = _News(time.time(), health)
        self._store.put(_SPACE, target, msgspec.json.encode(news), _KEPT_SECONDS)

    def _is_news(self, target: str, what: str) -> bool:
        if (now := self._clock()) >= self._quiet_until:
            self._logged, self._quiet_until = set(), now + _QUIET_SECONDS
        if (target, what) in self._logged or len(self._logged) >= _MAX_LINES:
            return False
        self._logged.add((target, what))
        return True


def _is_past(health: TargetHealth) -> bool:
    return health.cause == "quota" and not health.lasting and health.until + _QUOTA_SECONDS <= time.time()
