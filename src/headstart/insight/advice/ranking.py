"""Turns the levers' replays into advice, and ranks it by gain."""

import json
import re
from collections.abc import Iterator, Sequence

import numpy as np
from msgspec import Struct

from headstart.insight.advice.forecasts import Attempts
from headstart.insight.advice.levers import LEVERS, hedging
from headstart.insight.advice.levers.change import Change
from headstart.insight.advice.quotes import Quote
from headstart.insight.advice.traffic import METRICS, MIN_GAIN_MS, MIN_GAIN_SHARE, Metric, Traffic, Waits

_TIE = 0.95  # a gain of this share of the best counts as equal to it


class Advice(Struct, kw_only=True):
    """One change to a route's configuration, with its predicted gain and cost."""

    route: str
    lever: str
    table: str  # the header that `config` goes under
    config: str
    new_route: bool  # the table does not exist yet, so `config` names its targets too
    metric: Metric
    percentile: int = 95  # of the next three; for `budget`, that of the objective
    current_ms: float
    predicted_ms: float
    gain_ms: float
    at_least: bool = False  # calls timed out or were abandoned, so `current_ms` is a lower bound
    current_p50_ms: float
    predicted_p50_ms: float
    calls_helped: float  # the share of them
    estimated: bool
    why: str
    extra_cost: str
    extra_cost_usd: float | None  # for a thousand calls; negative where it saves, None without prices


class Candidate(Struct):
    """A piece of advice with the figures that it is ranked by."""

    advice: Advice
    urgent: bool  # it bears on an objective that the route is missing
    tail_gain: float
    overall_gain: float


def candidates(traffic: Traffic, quotes: Sequence[Quote], everywhere: Attempts) -> Iterator[Candidate]:
    missed = {quote.objective.partition("_")[0] for quote in quotes if quote.held is False}
    for replay in LEVERS:
        if (change := replay(traffic)) is None:
            continue
        if change.metric and change.metric not in missed and (missed or traffic.failures.sentence):
            continue  # it would change answers, and mend nothing that is wrong
        before, after = traffic.waits, change.warm_waits or change.waits
        tails = {metric: _tail_gain(before, after, metric) for metric in METRICS}
        overall = {metric: _overall_gain(before, after, metric) for metric in METRICS}
        if helped := {metric for metric in METRICS if tails[metric] or overall[metric]}:
            urgent = bool(missed & helped)
            yield Candidate(_advice(traffic, change), urgent, max(tails.values()), max(overall.values()))
    holding = hedging.higher_ceiling(traffic, quotes)
    helping = hedging.nearer_ceiling(traffic, quotes) if quotes else hedging.first_budget(traffic, everywhere)
    if (offer := holding or helping) and not traffic.short_of_quota:  # which no money would lift
        gain = offer.current_ms - offer.predicted_ms
        if holding or gain >= max(MIN_GAIN_MS, MIN_GAIN_SHARE * offer.current_ms):
            yield Candidate(_hedging_advice(traffic, offer), bool(missed), gain, gain * offer.calls_helped)


def best_first(found: list[Candidate]) -> list[Advice]:
    """By gain at p95. Ties go by the time saved over all calls, and then by the order of `LEVERS`."""
    left, ordered = list(found), []
    while left:
        best = [each for each in left if each.urgent] or left
        tail = max(each.tail_gain for each in best)
        best = [each for each in best if each.tail_gain >= _TIE * tail]
        saved = max(each.overall_gain for each in best)
        first = next(each for each in best if each.overall_gain >= _TIE * saved)
        ordered.append(first.advice)
        left.remove(first)
    return ordered


def _tail_gain(before: Waits, after: Waits, metric: Metric) -> float:
    gain = before.percentile(metric) - after.percentile(metric)
    return gain if gain >= max(MIN_GAIN_MS, MIN_GAIN_SHARE * before.percentile(metric)) else 0.0


def _overall_gain(before: Waits, after: Waits, metric: Metric) -> float:
    """The time saved a call. A lever that spares many calls is worth having even if p95 stays."""
    saved = before.of(metric) - after.of(metric)
    gain = float(np.where(np.abs(saved) >= MIN_GAIN_MS, saved, 0).mean())
    return gain if gain >= MIN_GAIN_SHARE * before.mean(metric) else 0.0


def _advice(traffic: Traffic, change: Change) -> Advice:
    metric, before, after = change.metric or traffic.metric, traffic.waits, change.waits
    current, predicted = (round(waits.percentile(metric), 1) for waits in (before, after))
    priced = [dollars for dollars in change.dollars if dollars is not None]
    extra = round(1000 * sum(priced) / len(traffic.calls), 6) if len(priced) == len(change.dollars) else None
    return Advice(
        route=traffic.name,
        lever=change.lever,
        table=table_of(traffic.name),
        config=_config(traffic, change.lever, change.value),
        new_route=not traffic.named,
        metric=metric,
        current_ms=current,
        predicted_ms=predicted,
        gain_ms=round(current - predicted, 1),
        at_least=traffic.is_lower_bound(metric),
        current_p50_ms=round(before.percentile(metric, 0.5), 1),
        predicted_p50_ms=round(after.percentile(metric, 0.5), 1),
        calls_helped=round(float((before.of(metric) - after.of(metric) >= MIN_GAIN_MS).mean()), 3),
        estimated=change.caveat is not None,
        why=f"{change.why} {change.caveat}" if change.caveat else change.why,
        extra_cost=change.cost,
        extra_cost_usd=extra,
    )


def _hedging_advice(traffic: Traffic, offer: hedging.BudgetChange) -> Advice:
    median = round(traffic.waits.percentile(offer.metric, 0.5), 1)
    costs = [call.record.cost_usd for call in traffic.answered_upstream]
    bill = None if None in costs else 1000 * sum(filter(None, costs)) / len(traffic.calls)
    return Advice(
        route=traffic.name,
        lever="budget" if traffic.route.budget else "race",
        table=table_of(traffic.name),
        config=_config(traffic, "budget", offer.value),
        new_route=not traffic.named,
        metric=offer.metric,
        percentile=offer.percentile,
        current_ms=round(offer.current_ms, 1),
        predicted_ms=round(offer.predicted_ms, 1),
        gain_ms=round(offer.current_ms - offer.predicted_ms, 1),
        at_least=traffic.is_lower_bound(offer.metric, offer.percentile / 100),
        current_p50_ms=median,
        predicted_p50_ms=min(median, round(offer.predicted_ms, 1)),
        calls_helped=round(offer.calls_helped, 3),
        estimated=True,
        why=offer.why + "".join(f" Mend {name} first: that may be enough." for name in traffic.down),
        extra_cost=f"about {offer.extra_cost:.0%} on top of today's bill, for calls that would be late",
        extra_cost_usd=None if bill is None else round(offer.extra_cost * bill, 6),
    )


def table_of(route: str) -> str:
    return f"[routes.{route if re.fullmatch(r'[A-Za-z0-9_-]+', route) else _quoted(route)}]"


def _config(traffic: Traffic, key: str, value: str) -> str:
    return ("" if traffic.named else f"targets = [{_quoted(traffic.name)}]\n") + f"{key} = {value}\n"


def _quoted(name: str) -> str:
    return json.dumps(name, ensure_ascii=False)  # JSON's strings are TOML's too
