"""Splits the time of each of a route's calls into network, queue, prefill and so on, for the levers to
replay.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import median
from typing import Literal, TypeAlias

import numpy as np
from msgspec import Struct

from headstart.config.route import Route
from headstart.core.events import Usage
from headstart.core.record import CallRecord
from headstart.core.services import Prices
from headstart.insight.advice.failures import Failures, Trouble, failures_of, troubles_of
from headstart.insight.advice.speeds import AttemptRun, Floats, TargetSpeed
from headstart.ledger.percentiles import NOTICEABLE
from headstart.providers.target import Target
from headstart.routing.quota import NO_ROOM_FOR_HEDGE

Metric: TypeAlias = Literal["ttft", "total"]

METRICS: tuple[Metric, ...] = ("ttft", "total")
MIN_CALLS = 20  # with fewer, no call lies beyond p95
# A gain under either of these is lost in the noise of the calls that it was worked out from.
MIN_GAIN_SHARE, MIN_GAIN_MS = 0.1, 20.0
_HELD_BACK = 0.01  # of calls: as many as a p99 budget may miss
_OWN_WORK = ("gateway", "cache", "easy", "assembly")


class Split(Struct, kw_only=True, gc=False):
    """One call's time by phase, in milliseconds that add up to its total."""

    retrieval: float = 0.0
    assembly: float = 0.0  # the gateway's own work
    failover: float = 0.0  # before the attempt that answered began
    network: float = 0.0
    queue: float = 0.0  # for a slot here, and at the provider before it began to read
    prefill: float = 0.0
    thinking: float = 0.0
    generation: float = 0.0

    @property
    def first_token_wait(self) -> float:
        """The part that another attempt could have cut short."""
        return self.failover + self.network + self.queue + self.prefill


class SplitCall(Struct, frozen=True):
    """A recorded call with its time split into phases."""

    index: int  # in `Traffic.calls`, and so in every array of waits
    record: CallRecord
    split: Split


class UpstreamCall(SplitCall, frozen=True):
    """A call that went to a target, and not to a cache."""

    run: AttemptRun

    @property
    def target(self) -> str:
        return self.run.attempt.target

    @property
    def usage(self) -> Usage:
        return self.run.attempt.usage

    def prefill_ms(self, tokens: float) -> float:
        """The part of its prefill that so many uncached tokens took."""
        return self.split.prefill * min(1.0, max(tokens, 0) / max(self.run.uncached_tokens, 1))


class Waits(Struct, frozen=True):
    """The calls' TTFT and total time in ms: a column for each call and, in a simulation, a row for each
    draw.
    """

    ttft: Floats
    total: Floats

    def sooner(self, ms: Floats) -> "Waits":
        return Waits(self.ttft - ms, self.total - ms)

    def of(self, metric: Metric) -> Floats:
        return self.ttft if metric == "ttft" else self.total

    def mean(self, metric: Metric) -> float:
        return float(self.of(metric).mean())

    def percentile(self, metric: Metric, level: float = 0.95) -> float:
        return max(0.0, float(np.quantile(self.of(metric), level, method="inverted_cdf")))


@dataclass(frozen=True)
class Traffic:
    """One route's sampled calls, with all that is known of its targets."""

    name: str
    route: Route
    named: bool  # if not, clients asked for a target by its own name
    records: Sequence[CallRecord]  # oldest first
    calls: Sequence[SplitCall]  # the same, without those that failed quickly
    targets: Mapping[str, Target]
    fallbacks: Sequence[str]
    speeds: Mapping[str, TargetSpeed]
    prices: Prices

    @cached_property
    def waits(self) -> Waits:
        records = [call.record for call in self.calls]
        return Waits(floats(map(first_output_ms, records)), floats(record.total_ms for record in records))

    @cached_property
    def upstream(self) -> list[UpstreamCall]:
        """The calls that went to a target, those that were given up included."""
        return [call for call in self.calls if isinstance(call, UpstreamCall)]

    @cached_property
    def answered_upstream(self) -> list[UpstreamCall]:
        return [call for call in self.upstream if call.record.outcome == "ok"]

    @cached_property
    def failures(self) -> Failures:
        return failures_of(self.records)

    @cached_property
    def troubles(self) -> dict[str, Trouble]:
        """By target, of those that the route still has."""
        used = {*self.targets, *self.fallbacks, *(self.route.easy.targets if self.route.easy else ())}
        return {name: trouble for name, trouble in troubles_of(self.records).items() if name in used}

    @property
    def down(self) -> dict[str, Trouble]:
        return {name: trouble for name, trouble in self.troubles.items() if trouble.down}

    @cached_property
    def short_of_quota(self) -> list[str]:
        """The targets whose rate limits held back the hedges of a notable share of calls."""
        reasons = (each for call in self.records for each in call.passed_over.items())
        held_back = Counter(name for name, why in reasons if why == NO_ROOM_FOR_HEDGE)
        return [name for name, count in held_back.items() if count > _HELD_BACK * len(self.records)]

    def slow_ms(self, phase: str) -> float:
        """A phase's p95, or 0 if it is a small part of the wait for a first word."""
        times = floats(getattr(call.split, phase) for call in self.calls)
        ms = float(np.quantile(times, 0.95)) if self.calls else 0.0
        return ms if ms >= MIN_GAIN_MS and ms >= MIN_GAIN_SHARE * self.waits.percentile("ttft") else 0.0

    @property
    def metric(self) -> Metric:
        """What most of its clients wait for."""
        return "ttft" if 2 * sum(call.record.stream for call in self.calls) >= len(self.calls) else "total"

    @property
    def decode_is_assumed(self) -> bool:
        """Whether the split of any unstreamed answer rests on an assumed speed of writing."""
        targets = {call.target for call in self.upstream if not call.run.attempt.streamed}
        return any(self.speeds[target].decode.basis == "assumed" for target in targets)

    @property
    def never_races(self) -> bool:
        return self.route.race is not None and self.route.race.max_extra == 0

    @property
    def has_fixed_race(self) -> bool:
        return self.route.race is not None and self.route.race.head_start.seconds is not None

    def is_lower_bound(self, metric: Metric, level: float = 0.95) -> bool:
        """Whether calls that were given up could have made this percentile higher."""
        waits = self.waits.of(metric)
        unanswered = np.array([call.record.outcome != "ok" for call in self.calls])
        endless = np.quantile(np.where(unanswered, np.inf, waits), level, method="inverted_cdf")
        return bool(endless > NOTICEABLE * self.waits.percentile(metric, level))

    def extra_cost(self, call: UpstreamCall, usage: Usage, target: str | None = None) -> float | None:
        """Dollars more, had the call used this, at its own target or at another."""
        before = self.prices.cost(call.target, call.usage)
        after = self.prices.cost(target or call.target, usage)
        return None if before is None or after is None else after - before


def floats(values: Iterable[float]) -> Floats:
    return np.fromiter(values, np.float64)


def first_output_ms(call: CallRecord) -> float:
    """A client that does not stream sees nothing until the end."""
    return call.ttft_ms if call.stream and call.ttft_ms is not None else call.total_ms


def split_calls(calls: Sequence[CallRecord], speeds: Mapping[str, TargetSpeed]) -> list[SplitCall]:
    """Those that were answered, and those that were given up when already late, which are the tail."""
    answered = [first_output_ms(call) for call in calls if call.outcome == "ok"]
    if not answered:
        return []
    usual = median(answered)
    kept = [call for call in calls if call.outcome == "ok" or (_given_up(call) and call.total_ms > usual)]
    return [_split_call(index, call, speeds) for index, call in enumerate(kept)]


def _given_up(call: CallRecord) -> bool:
    """By its client or by a timeout, before any token."""
    attempt = call.serving
    return call.first_token_ms is None and attempt is not None and attempt.outcome in ("cancelled", "timeout")


def _split_call(index: int, call: CallRecord, speeds: Mapping[str, TargetSpeed]) -> SplitCall:
    phases, attempt = call.phases, call.serving
    split = Split(
        retrieval=phases.get("retrieval", 0.0),
        assembly=sum(phases.get(name, 0.0) for name in _OWN_WORK),
        failover=phases.get("failover", 0.0),
        network=phases.get("connect", 0.0),
        queue=phases.get("queue", 0.0),
        thinking=phases.get("first_visible", 0.0),
        generation=phases.get("generation", 0.0),
    )
    wait = phases.get("upstream_wait", 0.0) + phases.get("first_token", 0.0)
    if attempt is None or attempt.target not in speeds:
        split.queue += wait
        return SplitCall(index, call, split)
    run, speed = AttemptRun.of(call, attempt), speeds[attempt.target]
    reported = attempt.engine.prefill_ms if attempt.engine else None
    split.prefill = min(wait, speed.prefill.ms * run.uncached_tokens if reported is None else reported)
    decode = min(wait - split.prefill, speed.decode.ms * run.awaited_tokens)
    travel = min(wait - split.prefill - decode, speed.round_trip_ms)
    split.generation += decode
    split.network += travel
    split.queue += wait - split.prefill - decode - travel
    return UpstreamCall(index, call, split, run)
