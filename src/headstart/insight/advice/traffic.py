"""One route's calls, each with its time taken apart: what every lever replays."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, TypeAlias

import numpy as np
from msgspec import Struct

from headstart.config.schema import Route
from headstart.core.events import Usage
from headstart.core.record import CallRecord
from headstart.core.services import Prices
from headstart.insight.advice.fitting import Floats
from headstart.insight.advice.pace import Pace, Run
from headstart.providers.target import Target

Metric: TypeAlias = Literal["ttft", "total"]

_OWN_WORK = ("gateway", "cache", "easy", "assembly")


class Parts(Struct, kw_only=True, gc=False):
    """Milliseconds, which add up to the call's total time."""

    retrieval: float = 0.0
    assembly: float = 0.0  # the gateway's own work
    failover: float = 0.0  # before the attempt that answered began
    network: float = 0.0
    queue: float = 0.0  # for a slot here, and at the provider before it began to read
    prefill: float = 0.0
    thinking: float = 0.0
    generation: float = 0.0


class Timed(Struct, frozen=True):
    call: CallRecord
    run: Run | None  # None where a cache answered
    parts: Parts

    @property
    def ttft(self) -> float:
        """A client that does not stream sees nothing until the end."""
        call = self.call
        return call.ttft_ms if call.stream and call.ttft_ms is not None else call.total_ms

    def reading(self, tokens: float) -> float:
        """The part of its prefill that so many uncached tokens took."""
        return self.parts.prefill * min(1.0, tokens / self.run.uncached) if self.run and tokens > 0 else 0.0


class Waits(Struct, frozen=True):
    """Equally likely outcomes, in milliseconds."""

    ttft: Floats
    total: Floats

    def sooner(self, ms: Floats) -> "Waits":
        """With each call's start brought forward; a row of `ms` holds one way that all calls may go."""
        return Waits(self.ttft - ms, self.total - ms)

    def of(self, metric: Metric) -> Floats:
        return self.ttft if metric == "ttft" else self.total

    def mean(self, metric: Metric) -> float:
        return float(self.of(metric).mean())

    def percentile(self, metric: Metric, level: float = 0.95) -> float:
        return max(0.0, float(np.quantile(self.of(metric), level, method="inverted_cdf")))


@dataclass(frozen=True)
class Traffic:
    name: str
    route: Route
    named: bool  # if not, clients asked for a target by its own name
    calls: Sequence[Timed]  # those that were answered, oldest first
    targets: Mapping[str, Target]
    paces: Mapping[str, Pace]
    prices: Prices

    @cached_property
    def waits(self) -> Waits:
        return Waits(floats(each.ttft for each in self.calls), floats(e.call.total_ms for e in self.calls))

    @cached_property
    def upstream(self) -> list[tuple[int, Timed, Run]]:
        """The calls that a target answered, with their places in `calls`."""
        return [(at, each, each.run) for at, each in enumerate(self.calls) if each.run]

    @property
    def metric(self) -> Metric:
        """What most of its clients wait for."""
        return "ttft" if 2 * sum(each.call.stream for each in self.calls) >= len(self.calls) else "total"

    @property
    def generation_is_assumed(self) -> bool:
        whole = [run for *_, run in self.upstream if not run.attempt.streamed]
        return any(self.paces[run.attempt.target].writing.basis == "assumed" for run in whole)

    def price_change(self, run: Run, usage: Usage) -> float | None:
        """Dollars more, had the attempt used this."""
        before, after = (self.prices.cost(run.attempt.target, each) for each in (run.attempt.usage, usage))
        return None if before is None or after is None else after - before


def floats(values: Iterable[float]) -> Floats:
    return np.fromiter(values, np.float64)


def timed(call: CallRecord, paces: Mapping[str, Pace]) -> Timed:
    phases, attempt = call.phases, call.serving
    parts = Parts(
        retrieval=phases.get("retrieval", 0.0),
        assembly=sum(phases.get(name, 0.0) for name in _OWN_WORK),
        failover=phases.get("failover", 0.0),
        network=phases.get("connect", 0.0),
        queue=phases.get("queue", 0.0),
        thinking=phases.get("first_visible", 0.0),
        generation=phases.get("generation", 0.0),
    )
    wait = phases.get("upstream_wait", 0.0) + phases.get("first_token", 0.0)
    if attempt is None or attempt.outcome != "ok":
        parts.queue += wait
        return Timed(call, None, parts)
    run, pace = Run.of(call, attempt), paces[attempt.target]
    told = attempt.engine.prefill_ms if attempt.engine else None
    parts.prefill = min(wait, pace.reading.ms * run.uncached if told is None else told)
    writing = min(wait - parts.prefill, pace.writing.ms * run.written)
    travel = min(wait - parts.prefill - writing, pace.round_trip)
    parts.generation += writing
    parts.network += travel
    parts.queue += wait - parts.prefill - writing - travel
    return Timed(call, run, parts)
