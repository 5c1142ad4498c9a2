"""Quotes the price of a latency budget: what holding it takes, and what today's ceiling buys.

The arithmetic is the controller's own (`routing.budget.frontier`), run on forecasts rebuilt from the records.
"""

import math
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from headstart.config.route import Budget
from headstart.core.record import CallRecord
from headstart.insight.advice.forecasts import MIN_ANSWERS, Attempts, Offer, RouteForecast
from headstart.insight.advice.traffic import MIN_CALLS, Traffic
from headstart.insight.objectives import Verdict, judge
from headstart.ledger.summary import Summary, summarize
from headstart.routing.budget import frontier
from headstart.routing.budget.frontier import Ceiling
from headstart.routing.budget.lever import ceiling_of
from headstart.routing.budget.schedules import CallForecast
from headstart.routing.slo import Slo

_FRONTIER_POINTS = 10
_USED = 0.96  # the part of the allowed misses that the controller lets happen: it keeps a few in reserve
_USED_UP = 0.9  # of a ceiling
_OBSERVED = 0.25  # the weight of an observed percentile, which is far noisier than the forecasts
_MARGIN = 1.4  # a ceiling leaves the controller this much room over the cost, at the least,
_SPARE, _TIGHTER = 0.6, 0.9  # and enough to hold it with only these parts of its misses and of its limit
_TELLING_CALLS = 200  # with fewer, an observed percentile is mostly luck
_AMPLE = 1.2  # a ceiling this far above the cost, and not used up, is not why calls miss
_EASY = 0.5  # a budget is easily held if no more than this part of them happen, with next to nothing spent
_KNOWN_ANSWERS = 10  # with fewer, a target's waits say too little to recommend it
_WORTH_SAVING = 0.05


class FrontierPoint(Struct):
    """The percentile that one level of extra spend can buy."""

    extra_cost: float
    ms: float


class CheaperTarget(Struct):
    """A target that would keep an easily held budget for less."""

    target: str
    predicted_ms: float
    saving: float  # as a share of the route's bill


class Quote(Struct, kw_only=True):
    """The price of one objective. For `tps_p50`, times are milliseconds a token."""

    route: str
    objective: str
    budget_ms: float
    reachable: bool | None = None  # None, like the figures below, while there are too few calls
    extra_cost: float | None = None  # the share that holding it takes; None if nothing does
    predicted_ms: float | None = None  # at today's ceiling
    best_ms: float | None = None  # at any price

    calls: int
    held: bool | None
    missed: float  # the share of those calls
    failed: float = 0.0  # the share of the route's calls that the providers or the gateway failed
    observed_ms: float | None
    at_least: bool  # calls timed out or were abandoned, so `observed_ms` is a lower bound
    max_extra_cost: float  # today's ceiling
    spent: float = 0.0  # the share that was really spent on speed
    recommended: float | None = None  # the ceiling to set, if today's is too low
    frontier: list[FrontierPoint] = []
    easy: bool = False
    cheaper: CheaperTarget | None = None
    untried: list[str] = []  # targets, tiers and fallbacks that have too few answers to go by

    verdict: str = ""
    levers: list[str] = []  # what would move a budget that is out of reach
    table: str = ""
    config: str = ""  # the route's `budget` line with the recommended ceiling


def quote_budget(traffic: Traffic, budget: Budget, everywhere: Attempts) -> list[Quote]:
    """One for each objective, without its wording. `everywhere` holds the attempts of all routes."""
    today = ceiling_of(traffic.route)
    recent = summarize(_under_ceiling(traffic.records, today), budget)
    forecast = RouteForecast(traffic, everywhere)
    quotes, verdicts = [], judge(budget, recent)
    easy = all(each.held and each.missed <= _EASY * each.allowed for each in verdicts if each.calls)
    easy = easy and not traffic.failures.sentence
    for verdict in verdicts:
        quote = _observed(traffic.name, verdict, today, recent)
        quote.failed = round(traffic.failures.share, 4)
        if len(forecast.calls) >= MIN_CALLS and verdict.objective == "tps_p50":
            _quote_speed(quote, traffic)
        elif len(forecast.calls) >= MIN_CALLS:
            _quote_time(quote, _objective(verdict, traffic, forecast), traffic, forecast)
            if easy and quote.held and quote.spent < _WORTH_SAVING:
                quote.easy, quote.cheaper = True, _cheaper(traffic, budget, forecast, everywhere, verdict)
        elif verdict.calls >= MIN_CALLS and verdict.held:  # the caches answer nearly all
            quote.reachable, quote.extra_cost = True, 0.0
            quote.predicted_ms = quote.best_ms = quote.observed_ms
        quotes.append(quote)
    # One ceiling serves all the objectives.
    ceiling = max((quote.recommended or 0 for quote in quotes), default=0)
    return [replace(quote, recommended=ceiling) if quote.recommended else quote for quote in quotes]


def price_of_holding(calls: Sequence[CallForecast], slo: Slo, ceiling: Ceiling) -> frontier.Outcome:
    """What the controller would come to spend on these calls."""
    return frontier.hold(calls, _with_misses(slo, _USED), ceiling)


def ceiling_for(
    calls: Sequence[CallForecast], slo: Slo, fallback_share: float = 0, least: float = 0
) -> float:
    """The `max_extra_cost` to write for an objective that is within reach, and costs at `least` so much.

    It is generous, since the quote is an estimate and the controller spends only what it needs.
    """
    unlimited = Ceiling(fallback_share=fallback_share)
    cost = max(least, frontier.hold(calls, slo, unlimited).extra_cost)
    harder = replace(_with_misses(slo, _SPARE), seconds=_TIGHTER * (slo.seconds or 0))
    with_spare = frontier.hold(calls, harder, unlimited).extra_cost
    needed = max(_MARGIN * cost, min(with_spare, 2 * cost + 0.1), 0.05)
    step = 0.05 if needed < 0.5 else 0.1 if needed < 2 else 0.5
    return round(math.ceil(needed / step - 1e-9) * step, 2)


def _with_misses(slo: Slo, part: float) -> Slo:
    return replace(slo, level=1 - part * (1 - slo.level))


def _under_ceiling(calls: Sequence[CallRecord], ceiling: float) -> Sequence[CallRecord]:
    """Older calls still time the targets, but do not say whether the budget is being kept."""
    for at in reversed(range(len(calls))):
        if (note := calls[at].routing) and note.ceiling != ceiling:
            return calls[at + 1 :] if len(calls) - at > MIN_CALLS else calls
    return calls


def _observed(route: str, verdict: Verdict, ceiling: float, sums: Summary) -> Quote:
    limit, observed = verdict.limit, verdict.observed
    if verdict.objective == "tps_p50":
        limit, observed = 1000 / limit, 1000 / observed if observed else None
    return Quote(
        route=route,
        objective=verdict.objective,
        budget_ms=round(limit, 1),
        calls=verdict.calls,
        held=verdict.held,
        missed=round(verdict.missed, 4),
        observed_ms=None if observed is None else round(observed, 1),
        at_least=verdict.at_least,
        max_extra_cost=ceiling,
        spent=round(sums.extra_share or 0.0, 4),
    )


def _objective(verdict: Verdict, traffic: Traffic, forecast: RouteForecast) -> Slo:
    """For the calls that reach the targets. Cache hits are on time, so they leave those more misses."""
    hits = sum(call.cache in ("hit", "similar") for call in traffic.records)
    allowed = min(0.9, verdict.allowed * (1 + hits / len(forecast.calls)))
    return Slo("ttft" if verdict.objective.startswith("ttft") else "total", 1 - allowed, verdict.limit / 1000)


def _quote_time(quote: Quote, slo: Slo, traffic: Traffic, forecast: RouteForecast) -> None:
    budget = traffic.route.budget or Budget()
    calls, unlimited = forecast.for_objective(slo), Ceiling(fallback_share=budget.max_fallback_share)
    aim, limit = _with_misses(slo, _USED), quote.budget_ms / 1000
    holding, best = price_of_holding(calls, slo, unlimited), frontier.shortest(calls, aim, unlimited)
    quote.reachable = holding.held or bool(quote.held)
    best = min(best, limit) if quote.reachable else max(best, limit)
    today = frontier.predicted(calls, slo, unlimited._replace(extra_cost=quote.max_extra_cost))
    if quote.observed_ms and traffic.has_fixed_race:  # the controller does not plan its hedges
        today = quote.observed_ms / 1000
    elif quote.observed_ms and quote.spent and quote.calls >= _TELLING_CALLS:
        today *= (quote.observed_ms / 1000 / today) ** _OBSERVED  # it shows what the forecasts leave out
    today = min(today, longest := _rescued_by(quote, slo, forecast))
    quote.predicted_ms, quote.best_ms = round(1000 * today, 1), round(1000 * min(best, today), 1)
    quote.frontier = _frontier(calls, slo, unlimited, best, longest)
    usable = forecast.offers + forecast.reserves * bool(budget.max_fallback_share)
    unknown = (offer for offer in usable if forecast.answers(offer) < MIN_ANSWERS)
    quote.untried = [str(offer) for offer in unknown if offer.target not in traffic.down]
    if not holding.held:
        quote.extra_cost = quote.spent if quote.held else None
        return
    # A route that spends all it may and still misses needs more, whatever the forecasts say.
    starved = not quote.held and quote.spent >= _USED_UP * quote.max_extra_cost
    quote.extra_cost = round(max(holding.extra_cost, quote.spent * starved), 3)
    needed = holding.extra_cost * (1 if quote.held else _AMPLE)
    if starved or needed > quote.max_extra_cost or (traffic.has_fixed_race and not quote.held):
        ceiling = ceiling_for(calls, slo, budget.max_fallback_share, least=quote.extra_cost)
        quote.recommended = ceiling if ceiling > quote.max_extra_cost or traffic.has_fixed_race else None


def _rescued_by(quote: Quote, slo: Slo, forecast: RouteForecast) -> float:
    """The percentile where rescues decide it. They need no money, so no plan counts them."""
    rescued = sum(bool(call.routing and call.routing.rescued) for call in forecast.calls)
    decisive = rescued > (1 - slo.level) * len(forecast.calls) and not (quote.held or quote.at_least)
    return quote.observed_ms / 1000 if decisive and quote.observed_ms else math.inf


def _frontier(
    calls: Sequence[CallForecast], slo: Slo, ceiling: Ceiling, best: float, longest: float
) -> list[FrontierPoint]:
    alone = min(frontier.unaided(calls, slo), longest)
    limits = [alone * (best / alone) ** (step / _FRONTIER_POINTS) for step in range(1, _FRONTIER_POINTS + 1)]
    if slo.seconds and best < slo.seconds < alone:
        limits.append(slo.seconds)
    points = [FrontierPoint(0.0, round(1000 * alone, 1))]
    for limit in sorted(limits, reverse=True) if best < alone else ():
        outcome = price_of_holding(calls, replace(slo, seconds=limit), ceiling)
        if outcome.miss <= 1 - slo.level:
            point = FrontierPoint(round(outcome.extra_cost, 3), round(1000 * limit, 1))
            points = [*(each for each in points if each.extra_cost < point.extra_cost), point]
    return points


def _quote_speed(quote: Quote, traffic: Traffic) -> None:
    """No second attempt makes a model write faster, so only the choice of target matters."""
    paces = [traffic.speeds[name].decode for name in traffic.targets if name in traffic.speeds]
    if quote.observed_ms is not None:
        best = min([quote.observed_ms, *(pace.ms for pace in paces if pace.basis == "measured")])
        quote.predicted_ms, quote.best_ms = quote.observed_ms, round(best, 1)
        quote.reachable = bool(quote.held) or best <= quote.budget_ms
        quote.extra_cost = 0.0 if quote.reachable else None


def _cheaper(
    traffic: Traffic, budget: Budget, forecast: RouteForecast, everywhere: Attempts, verdict: Verdict
) -> CheaperTarget | None:
    """The cheapest target, of any route, that would keep every objective with one attempt a call."""
    bill = sum(call.cost_usd or 0 for call in forecast.calls)
    offers = [offer for offer in everywhere if not offer.tier and offer != forecast.usual]
    offers = [offer for offer in offers if offer.target not in traffic.troubles]
    costs = {offer: cost for offer in offers if (cost := forecast.dollars(offer)) is not None}
    for offer in sorted(costs, key=costs.__getitem__):
        if costs[offer] >= (1 - _WORTH_SAVING) * bill:
            break
        times = (
            _times_at(offer, traffic, budget, forecast) if forecast.answers(offer) >= _KNOWN_ANSWERS else {}
        )
        if verdict.objective in times:
            return CheaperTarget(offer.target, times[verdict.objective], round(1 - costs[offer] / bill, 3))
    return None


def _times_at(offer: Offer, traffic: Traffic, budget: Budget, forecast: RouteForecast) -> dict[str, float]:
    """Each objective's percentile if all calls went there; empty if any would be missed."""
    times = {}
    for verdict in judge(budget, Summary()):
        if verdict.objective == "tps_p50":
            if traffic.speeds[offer.target].decode.ms * verdict.limit > 1000:
                return {}
            continue
        slo = _objective(verdict, traffic, forecast)
        times[verdict.objective] = round(1000 * frontier.unaided(forecast.for_objective(slo, offer), slo), 1)
        if times[verdict.objective] > verdict.limit:
            return {}
    return times
