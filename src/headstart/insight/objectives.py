"""Judges calls against a latency budget's objectives, for reports, alerts and `check`."""

from collections.abc import Iterable

from msgspec import Struct

from headstart.config.route import Budget
from headstart.core.record import CallRecord
from headstart.ledger.percentiles import Distribution, Quantile, waited_quantile
from headstart.ledger.summary import Summary, summarize
from headstart.render import units

OBJECTIVES = ("ttft_p50", "ttft_p95", "ttft_p99", "tps_p50", "total_p50", "total_p95", "total_p99")
ERRORS = "errors"  # the objective of an alert on failed calls, which every budget implies
FAILURES_ALLOWED = 0.05  # with more failed calls than this share, a route is failing, however quick the rest


class Verdict(Struct, kw_only=True):
    """Whether one objective, such as `ttft_p95`, held over some calls, and by how much."""

    objective: str  # the budget's key
    limit: float  # in milliseconds; for `tps_p50`, in tokens a second
    observed: float | None  # that percentile
    at_least: bool = False  # calls timed out or were abandoned, so `observed` is a lower bound
    calls: int
    misses: int
    allowed: float  # the share of calls that may miss
    held: bool | None  # None without calls to judge by
    failed: float = 0.0  # the share of all calls that the providers or the gateway failed

    @property
    def failing(self) -> bool:
        return self.failed > FAILURES_ALLOWED

    @property
    def missed(self) -> float:
        return self.misses / self.calls if self.calls else 0.0

    @property
    def burn(self) -> float:
        """How many times faster than allowed the calls are missing."""
        return self.missed / self.allowed

    @property
    def observed_text(self) -> str:
        return units.bound(self.show(self.observed), self.at_least)

    def show(self, value: float | None) -> str:
        if value is None:
            return units.NOTHING
        return f"{units.speed(value)} tokens/s" if self.objective == "tps_p50" else units.duration(value)


def judge(budget: Budget, evidence: Summary | Iterable[CallRecord]) -> list[Verdict]:
    """One verdict for each objective that the budget sets.

    A call that failed or was given up is a miss if it was already late by then, and otherwise says nothing.
    """
    summary = evidence if isinstance(evidence, Summary) else summarize(evidence, budget)
    limits = {objective: getattr(budget, objective) for objective in OBJECTIVES}
    return [_verdict(objective, limit, summary) for objective, limit in limits.items() if limit is not None]


def _verdict(objective: str, limit: float, summary: Summary) -> Verdict:
    measure, _, digits = objective.partition("_p")
    percentile = int(digits)
    if measure == "tps":
        seen = Distribution(summary.speed)
        calls, misses, observed = seen.count, seen.below(limit), Quantile(seen.quantile(percentile / 100))
    else:
        limit *= 1000
        seen = Distribution(summary.ttft if measure == "ttft" else summary.total)
        unanswered = Distribution(summary.unanswered if measure == "ttft" else summary.unfinished)
        late = unanswered.above(limit)
        calls, misses = seen.count + late, seen.above(limit) + late
        observed = waited_quantile(seen, unanswered, percentile / 100) if calls else Quantile(None)
    held, value = misses * 100 <= calls * (100 - percentile) if calls else None, observed.value
    if held and value is not None:  # a sketch cannot tell the limit from the other values in its bucket
        value = max(value, limit) if measure == "tps" else min(value, limit)
    return Verdict(
        objective=objective,
        limit=limit,
        observed=value,
        at_least=observed.at_least,
        calls=calls,
        misses=misses,
        allowed=(100 - percentile) / 100,
        held=held,
        failed=summary.failures / max(summary.calls, 1),
    )
