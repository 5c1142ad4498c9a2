"""Picks the recorded calls to learn from, and works out everything that `headstart advise` says of them."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Literal

from msgspec import Struct
from msgspec.structs import asdict

from headstart.config.load import suggestion
from headstart.config.providers import ModelConfig
from headstart.config.route import Budget, Route
from headstart.config.schema import Config
from headstart.core.errors import UnknownModel
from headstart.core.record import CallRecord
from headstart.insight.advice.findings import Finding, faults, findings
from headstart.insight.advice.forecasts import attempts_by_offer
from headstart.insight.advice.quotes import Quote, quote_budget
from headstart.insight.advice.ranking import (
    Advice,
    Candidate,
    best_first,
    candidates,
    table_of,
)
from headstart.insight.advice.speeds import target_speeds
from headstart.insight.advice.traffic import (
    METRICS,
    MIN_CALLS,
    MIN_GAIN_MS,
    MIN_GAIN_SHARE,
    Metric,
    Split,
    Traffic,
    split_calls,
)
from headstart.insight.advice.verdicts import (
    budget_line,
    further_levers,
    remedy_of,
    unpredicted_levers,
    verdict_of,
)
from headstart.insight.objectives import ERRORS
from headstart.insight.reports.breakdown import app_phases, breakdown_of
from headstart.ledger.queries import History
from headstart.pricing.prices import PriceBook
from headstart.providers.catalogue import load_catalogue
from headstart.providers.registry import Registry
from headstart.providers.target import Target
from headstart.render.units import duration

MIN_CALLS_A_ROUTE, MAX_CALLS_A_ROUTE = 200, 1000
CALLS_IN_ALL = 10_000  # shared among the routes, within those bounds
MAX_SCANNED = 100_000  # of a route: a batch job can bury its clients' calls
MAX_BARE_MODELS = 50

_ALWAYS_SHOWN = ("retrieval", "assembly", "network", "queue", "prefill", "generation")


def recent_calls(
    history: History, config: Config, since: float, also: str | None = None
) -> dict[str, list[CallRecord]]:
    """By route, oldest first. Clients may name any model, so those are found among the latest calls."""

    def latest(limit: int, route: str | None = None) -> Iterator[CallRecord]:
        calls = islice(history.each_call(route=route, since=since), MAX_SCANNED)
        return islice(filter(_is_a_clients, calls), limit)

    routed = (call.route for call in latest(MAX_CALLS_A_ROUTE) if call.target)  # so not a mistyped model
    bare = dict.fromkeys(name for name in routed if name not in config.routes)
    names = dict.fromkeys([*config.routes, *islice(bare, MAX_BARE_MODELS), *([also] if also else [])])
    limit = min(max(CALLS_IN_ALL // max(len(names), 1), MIN_CALLS_A_ROUTE), MAX_CALLS_A_ROUTE)
    return {name: calls[::-1] for name in names if (calls := list(latest(limit, name)))}


def _is_a_clients(call: CallRecord) -> bool:
    return not call.background and call.api != "embeddings"


def since_last_change(calls: Sequence[CallRecord], route: Route) -> Sequence[CallRecord]:
    """Calls from before a lever was switched on show a bottleneck that is gone."""
    for marked in _lever_marks(route):
        first = next((at for at, call in enumerate(calls) if marked(call)), 0)
        # Only long prompts get a prefix note, so a smaller call without a mark proves nothing.
        size = min((call.sizes.total for call in calls if marked(call)), default=0)
        if any(call.outcome == "ok" and call.serving and call.sizes.total >= size for call in calls[:first]):
            calls = calls[first:]
    return calls


def _lever_marks(route: Route) -> Iterator[Callable[[CallRecord], bool]]:
    """What each lever that is on leaves in a record."""
    if route.cache:
        yield lambda call: call.cache != "off"
    if route.context:
        yield lambda call: call.context is not None
    if route.max_tokens or route.output:
        yield lambda call: call.cap is not None
    if route.race:
        yield lambda call: call.routing is not None and call.routing.hedge_due_ms is not None
    if route.prefix_cache:
        yield lambda call: call.prefix is not None


class PhaseTime(Struct):
    """The time that one phase takes in a typical call and in a slow one."""

    name: str
    median_ms: float
    tail_ms: float
    estimated: bool
    median_at_least: bool = False  # calls timed out or were abandoned in it, so the figure is a lower bound
    tail_at_least: bool = False


def parts_of(traffic: Traffic) -> list[PhaseTime]:
    """Each part's mean over the calls around the median, and over the slowest twentieth."""
    breakdown = breakdown_of([(call.record, asdict(call.split)) for call in traffic.calls])
    apps = sorted({name for call in traffic.calls for name in app_phases(call.record)})
    parts = []
    for name in (*apps, *Split.__struct_fields__):
        means = breakdown.whole_answer if name == "generation" else breakdown.first_output
        median, tail = round(means.median.get(name, 0.0), 1), round(means.tail.get(name, 0.0), 1)
        if name in _ALWAYS_SHOWN or max(median, tail) >= 1:
            unbounded = name in ("queue", "generation")  # where a call that was given up had got to
            marks = unbounded and means.median_at_least, unbounded and means.tail_at_least
            parts.append(PhaseTime(name, median, tail, _estimated(traffic, name), *marks))
    return parts


def bottleneck(parts: Iterable[PhaseTime]) -> str:
    return max(parts, key=lambda part: part.tail_ms).name


def _estimated(traffic: Traffic, name: str) -> bool:
    attempts = [call.run.attempt for call in traffic.answered_upstream]
    if name == "generation":
        return not all(attempt.streamed for attempt in attempts)
    if name == "prefill":
        return not all(attempt.engine and attempt.engine.prefill_ms is not None for attempt in attempts)
    return name in ("network", "queue")  # a provider does not say which of these it spent its time on


class Diagnosis(Struct, kw_only=True):
    """Where one route's time goes, or why that cannot be told."""

    route: str
    calls: int
    status: Literal["advised", "nothing_to_gain", "too_little_data", "not_configured"]
    message: str = ""
    ttft_p95_ms: float | None = None
    total_p95_ms: float | None = None
    at_least: list[Metric] = []  # which of those two are lower bounds
    unstreamed: int = 0  # calls whose whole answer counts as their first output, in `ttft_p95_ms`
    bottleneck: str | None = None
    ttft_bottleneck: str | None = None
    parts: list[PhaseTime] = []


class AdviceReport(Struct):
    """What `advise --json` prints."""

    advice: list[Advice]
    findings: list[Finding]
    routes: list[Diagnosis]
    message: str = ""  # why there is no advice
    quotes: list[Quote] = []


def advise(history: History, config: Config, since: float, only: str | None = None) -> AdviceReport:
    return make_advice(config, recent_calls(history, config, since, also=only), only)


def make_advice(
    config: Config, calls: Mapping[str, Sequence[CallRecord]], only: str | None = None
) -> AdviceReport:
    """`calls` holds each route's, oldest first. All of them time the targets, even with `only`."""
    everywhere = attempts_by_offer(call for own in calls.values() for call in own)
    result = AdviceReport([], [], [])
    all_found: list[Candidate] = []
    names = sorted((name for name in calls if only in (None, name)), key=lambda name: -len(calls[name]))
    for traffic in _traffics(config, calls, names):
        budget, obstacle = traffic.route.budget, _obstacle(traffic)
        quotes = quote_budget(traffic, budget, everywhere) if budget else []
        found = [] if obstacle else list(candidates(traffic, quotes, everywhere))
        all_found += found
        result.quotes += [_worded(quote, traffic, best_first(found)) for quote in quotes]
        result.findings += faults(traffic)
        result.findings += [] if obstacle else findings(traffic)
        result.routes.append(obstacle or _diagnosis(traffic, quotes, advised=bool(found)))
    idle = [name for name, route in config.routes.items() if route.budget and name not in calls]
    for traffic in _traffics(config, {name: [] for name in idle}, [n for n in idle if only in (None, n)]):
        quotes = quote_budget(traffic, traffic.route.budget or Budget(), everywhere)
        result.quotes += [_worded(quote, traffic, []) for quote in quotes]
    result.advice = best_first(all_found)
    if not names and only and config.routes and only not in config.routes:
        result.message = f"No route or recorded call is named {only!r}; {suggestion(only, config.routes)}"
    elif not names:
        whose = "" if only is None else f" on route {only!r}"
        result.message = f"Too little data: no chat calls are recorded{whose}, and a route needs {MIN_CALLS}."
    elif not all_found:
        result.message = result.routes[0].message
    return result


def price_line(config: Config, route: str, objective: str, calls: Sequence[CallRecord]) -> str:
    """For an alert: what to do about a missed objective. `calls` are the route's, oldest first."""
    calls = list(filter(_is_a_clients, calls))
    [traffic], budget = _traffics(config, {route: calls}, [route]), config.routes[route].budget
    if objective == ERRORS:
        named = " ".join(f"{trouble.what}. {trouble.fix}" for trouble in traffic.troubles.values())
        return named or traffic.failures.sentence
    quotes = quote_budget(traffic, budget, attempts_by_offer(calls)) if budget else []
    quote = next((each for each in quotes if each.objective == objective and each.held is False), None)
    if quote is None:
        return ""
    levers = unpredicted_levers(traffic) if quote.reachable is False and objective != "tps_p50" else ()
    return " ".join([remedy_of(quote, traffic), *(f"Try {lever}." for lever in levers)])


def _traffics(
    config: Config, calls: Mapping[str, Sequence[CallRecord]], names: Iterable[str]
) -> Iterator[Traffic]:
    registry, prices = _registry(config), PriceBook(config)
    speeds = target_speeds(call for own in calls.values() for call in own)
    for name in names:
        route = config.routes.get(name) or Route(targets=(name,), pick="in-order", prefix_cache=False)
        targets, fallbacks = _targets(route.targets, registry), list(_targets(route.fallbacks, registry))
        prices.load([*speeds, *targets, *fallbacks])
        own = since_last_change(calls[name], route)
        named = name in config.routes
        yield Traffic(name, route, named, own, split_calls(own, speeds), targets, fallbacks, speeds, prices)


def _worded(quote: Quote, traffic: Traffic, advice: Sequence[Advice]) -> Quote:
    budget = traffic.route.budget or Budget()
    quote.verdict = verdict_of(quote, traffic)
    if quote.recommended:
        quote.table, quote.config = (
            table_of(quote.route),
            f"budget = {budget_line(budget, quote.recommended)}\n",
        )
    if quote.reachable is False:
        helpful = [each for each in advice if each.lever != "budget" and each.gain_ms > 0]
        quote.levers = [
            f"`{each.lever}`, advised below: about {duration(each.gain_ms)} off p95"
            for each in helpful
            if quote.objective.startswith(("total", each.metric))
        ]
        quote.levers += further_levers(quote, traffic, budget)
    return quote


def _obstacle(traffic: Traffic) -> Diagnosis | None:
    """Why no advice can be worked out, if none can."""
    name, count = traffic.name, len(traffic.calls)
    if not traffic.named and name not in traffic.targets:
        message = "This configuration has no such route or target: name the gateway's own with --config."
        return Diagnosis(route=name, calls=count, status="not_configured", message=message)
    if traffic.records and not count:
        message = "No call was answered: each failed or was refused, or its client gave up."
        if any(call.attempts for call in traffic.records):
            message += " `headstart doctor` checks every target."
        return Diagnosis(route=name, calls=len(traffic.records), status="too_little_data", message=message)
    if count < MIN_CALLS:
        message = (
            f"Too little data: {count} of the {MIN_CALLS} answered calls that advice needs, "
            f"under the present settings. Send {MIN_CALLS - count} more."
        )
        return Diagnosis(route=name, calls=count, status="too_little_data", message=message)
    return None


def _diagnosis(traffic: Traffic, quotes: Sequence[Quote], *, advised: bool) -> Diagnosis:
    parts = parts_of(traffic)
    return Diagnosis(
        route=traffic.name,
        calls=len(traffic.calls),
        status="advised" if advised else "nothing_to_gain",
        message="" if advised else _without_advice(traffic, quotes),
        ttft_p95_ms=round(traffic.waits.percentile("ttft"), 1),
        total_p95_ms=round(traffic.waits.percentile("total"), 1),
        at_least=[metric for metric in METRICS if traffic.is_lower_bound(metric)],
        unstreamed=sum(not call.record.stream for call in traffic.calls),
        bottleneck=bottleneck(parts),
        ttft_bottleneck=bottleneck(part for part in parts if part.name != "generation"),
        parts=parts,
    )


def _without_advice(traffic: Traffic, quotes: Sequence[Quote]) -> str:
    enough = f"{MIN_GAIN_SHARE:.0%} and {MIN_GAIN_MS:.0f} ms"
    if traffic.failures.sentence or traffic.down:
        return "Mend what is failing, and then ask again."
    if levers := list(unpredicted_levers(traffic)):
        return " ".join([*(f"Try {lever}." for lever in levers), "The gain cannot be told from records."])
    if any(quote.held is False for quote in quotes):
        return f"No lever that is off would bring a missed objective {enough} nearer."
    return f"Nothing to gain: no lever that is off would save {enough}."


def _targets(names: Iterable[str], registry: Registry) -> dict[str, Target]:
    """Those that this configuration still knows."""
    targets = {}
    for name in names:
        try:
            target = registry.target(name)
        except UnknownModel:
            continue
        targets[target.name] = target
    return targets


class _EveryVariable(dict[str, str]):
    def get(self, name: str, default: object = None) -> str:
        if any(name == entry.base_url_env for entry in load_catalogue().values()):
            return "http://unused.invalid"
        return "unused" if name else ""


def _registry(config: Config) -> Registry:
    """No provider is called, so advice must not depend on which keys this shell happens to have."""
    return Registry(config, _EveryVariable(), {name: ModelConfig() for name in ("default", *config.engines)})
