"""Decides when an alert fires and resolves, by multi-window burn rates as in Google's SRE workbook."""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from headstart.config.route import Budget
from headstart.insight.objectives import ERRORS, FAILURES_ALLOWED, Verdict, judge
from headstart.ledger.alert import Alert
from headstart.ledger.percentiles import Distribution
from headstart.ledger.rollup import HOUR, MINUTE, Rollup, floor
from headstart.ledger.summary import Summary, merged
from headstart.render.units import plural


class Rule(NamedTuple):
    """The long window shows that the burn matters, and the short one that it still goes on."""

    long: int
    short: int
    burn: float
    ceiling: float  # a share of misses that is enough in any case: a median's budget cannot burn over 2x

    def tripped_by(self, verdict: Verdict) -> bool:
        return verdict.missed >= min(self.burn * verdict.allowed, self.ceiling)


RULES = (
    Rule(5 * MINUTE, MINUTE, 10, 0.9),
    Rule(HOUR, 5 * MINUTE, 4, 0.8),
    Rule(6 * HOUR, 30 * MINUTE, 2, 0.65),
)
WINDOWS = sorted({width for rule in RULES for width in (rule.long, rule.short)})
MIN_MISSES = 5  # or one unlucky call would burn a p99's budget
_RECOVERY, _SLOW_RECOVERY = 5 * MINUTE, 30 * MINUTE  # the second is for routes with few calls


def changes(
    route: str,
    budget: Budget,
    rollups: Sequence[Rollup],
    firing: Collection[str],
    now: float,
    min_calls: int,
    price: Callable[[str, float], str] = lambda objective, since: "",
) -> list[Alert]:
    """What fires or resolves on one route, given the objectives that are `firing` already.

    An alert that fires ends with the `price` of holding its objective, by the calls since a given time.
    """
    sums = {
        width: merged([each.summary for each in rollups if each.start >= floor(now - width, MINUTE)])
        for width in WINDOWS
    }
    by_objective: dict[str, dict[int, Verdict]] = {}
    for width in WINDOWS:
        for verdict in (*judge(budget, sums[width]), _on_failures(sums[width])):
            by_objective.setdefault(verdict.objective, {})[width] = verdict
    failing = _failing(sums[_RECOVERY if sums[_RECOVERY].calls else _SLOW_RECOVERY])
    alerts = []
    for objective, windows in by_objective.items():
        breach = _breached_window(windows, min_calls)
        # `failing` counts bad requests too, which say nothing of the alert on errors.
        unwell = breach or (failing and objective != ERRORS)
        if breach and objective not in firing:
            verdict = windows[breach]
            evidence = f"{_evidence(verdict, breach, now)}, {verdict.burn:.1f}x what is allowed"
            text = f"{_verb(objective)} over budget: {evidence}"
            text = f"{text}. {price(objective, floor(now - breach, MINUTE))}".strip()
            alerts.append(Alert(time=now, route=route, objective=objective, firing=True, text=text))
        elif objective in firing and not unwell and (news := _recovery(windows, min_calls, now)):
            alerts.append(Alert(time=now, route=route, objective=objective, firing=False, text=news))
    return alerts


def _on_failures(sums: Summary) -> Verdict:
    """A quick failure misses no latency objective, so failures burn a budget of their own."""
    return Verdict(
        objective=ERRORS,
        limit=0,
        observed=None,
        calls=sums.calls,
        misses=sums.failures,
        allowed=FAILURES_ALLOWED,
        held=sums.failures <= FAILURES_ALLOWED * sums.calls if sums.calls else None,
    )


def _breached_window(windows: Mapping[int, Verdict], min_calls: int) -> int | None:
    for rule in RULES:
        long = windows[rule.long]
        enough = long.calls >= min_calls and long.misses >= MIN_MISSES
        if enough and rule.tripped_by(long) and rule.tripped_by(windows[rule.short]):
            return rule.long
    return None


def _recovery(windows: Mapping[int, Verdict], min_calls: int, now: float) -> str | None:
    """An alert resolves well short of where it fires, so that it does not flap."""
    width = _RECOVERY if windows[_RECOVERY].calls >= min_calls else _SLOW_RECOVERY
    verdict = windows[width]
    if not verdict.calls:
        return f"had no calls to judge {_window(width, now)}"
    news = f"{_verb(verdict.objective)} back within budget: {_evidence(verdict, width, now)}"
    return news if verdict.held else None


def _verb(objective: str) -> str:
    return "are" if objective == ERRORS else "is"


def _failing(sums: Summary) -> bool:
    """Whether most calls ended without any output. Quick failures miss no objective, but are no recovery."""
    return 2 * Distribution(sums.unanswered).count > sums.calls or 2 * sums.errors > sums.calls


def _evidence(verdict: Verdict, width: int, now: float) -> str:
    did = "failed" if verdict.objective == ERRORS else f"missed {verdict.show(verdict.limit)}"
    return f"{verdict.misses:,} of {plural(verdict.calls, 'call')} {did} {_window(width, now)}"


def _window(width: int, now: float) -> str:
    """With its end, since an alert's text is read long after it was written."""
    length = f"{width // HOUR} h" if width >= HOUR else f"{width // MINUTE} min"
    return f"in the {length} to {time.strftime('%d %b %H:%M', time.gmtime(now))} UTC"
