"""Recorded calls, grouped and worked out: what `headstart report` prints."""

import time
from collections.abc import Callable, Mapping, Sequence
from typing import Literal, TypeAlias

from msgspec import Struct
from msgspec.structs import asdict

from headstart.config.schema import Route
from headstart.insight.figures import Figures, figures
from headstart.insight.objectives import Verdict, judge
from headstart.ledger.rollup import Rollup, grouped
from headstart.ledger.summary import merged

Dimension: TypeAlias = Literal["route", "target", "region", "hour"]

_KEYS: dict[Dimension, Callable[[Rollup], str]] = {
    "route": lambda rollup: rollup.route,
    "target": lambda rollup: rollup.target,
    "region": lambda rollup: rollup.region,
    "hour": lambda rollup: f"{time.localtime(rollup.start).tm_hour:02}:00",
}


class Group(Figures, kw_only=True):
    key: dict[Dimension, str]


class Report(Struct):
    since: float
    groups: list[Group]
    overall: Figures
    budgets: dict[str, list[Verdict]]  # by route


def make_report(
    rollups: Sequence[Rollup], since: float, by: Sequence[Dimension], routes: Mapping[str, Route]
) -> Report:
    keys = [_KEYS[dimension] for dimension in by]
    parts = grouped(rollups, lambda rollup: tuple([key(rollup) for key in keys]))
    sums = {values: merged(parts[values]) for values in sorted(parts)}
    groups = [
        Group(key=dict(zip(by, values, strict=True)), **asdict(figures(summary)))
        for values, summary in sums.items()
    ]
    budgets = {
        name: judge(budget, merged(summaries))
        for name, summaries in sorted(grouped(rollups, _KEYS["route"]).items())
        if name in routes and (budget := routes[name].budget)
    }
    return Report(since, groups, figures(merged(list(sums.values()))), budgets)
