"""Everything that `headstart advise` says, worked out from a sample of calls."""

from collections.abc import Mapping, Sequence
from typing import Literal

from msgspec import Struct

from headstart.config.providers import ModelConfig
from headstart.config.schema import Config, Route
from headstart.core.errors import UnknownModel
from headstart.core.record import CallRecord
from headstart.insight.advice.diagnosis import Part, bottleneck, split
from headstart.insight.advice.findings import Finding, findings
from headstart.insight.advice.pace import paces
from headstart.insight.advice.ranking import LEAST_MS, LEAST_SHARE, Advice, Ranked, best_first, candidates
from headstart.insight.advice.sample import since_last_change
from headstart.insight.advice.traffic import Traffic, timed
from headstart.ledger.prices import PriceBook
from headstart.providers.catalogue import load_catalogue
from headstart.providers.registry import Registry
from headstart.providers.target import Target

LEAST_CALLS = 20  # with fewer, no call lies beyond p95


class Diagnosis(Struct, kw_only=True):
    route: str
    calls: int
    status: Literal["advised", "nothing_to_gain", "too_little_data", "not_configured"]
    message: str = ""
    ttft_p95_ms: float | None = None
    total_p95_ms: float | None = None
    bottleneck: str | None = None
    ttft_bottleneck: str | None = None
    parts: list[Part] = []


class Counsel(Struct):
    advice: list[Advice]
    findings: list[Finding]
    routes: list[Diagnosis]
    message: str = ""  # why there is no advice


def counsel(config: Config, calls: Mapping[str, Sequence[CallRecord]]) -> Counsel:
    """`calls` holds each route's, oldest first."""
    registry, prices = _registry(config), PriceBook(config)
    known = paces(call for own in calls.values() for call in own)
    prices.load(list(known))
    result = Counsel([], [], [])
    ranked: list[Ranked] = []
    for name, own in sorted(calls.items(), key=lambda each: -len(each[1])):
        route = config.routes.get(name) or Route(targets=(name,), pick="in-order", prefix_cache=False)
        answered = [timed(call, known) for call in since_last_change(own, route) if call.outcome == "ok"]
        targets = _targets(route, registry)
        traffic = Traffic(name, route, name in config.routes, answered, targets, known, prices)
        if excuse := _excuse(traffic):
            result.routes.append(excuse)
            continue
        found = list(candidates(traffic))
        ranked += found
        result.findings += findings(traffic)
        result.routes.append(_diagnosis(traffic, advised=bool(found)))
    result.advice = best_first(ranked)
    if not calls:
        result.message = f"Too little data: no calls are recorded, and a route needs {LEAST_CALLS}."
    elif not ranked:
        result.message = result.routes[0].message
    return result


def _excuse(traffic: Traffic) -> Diagnosis | None:
    name, count = traffic.name, len(traffic.calls)
    if not traffic.named and name not in traffic.targets:
        message = "This configuration has no such route or target: name the gateway's own with --config."
        return Diagnosis(route=name, calls=count, status="not_configured", message=message)
    if count < LEAST_CALLS:
        message = (
            f"Too little data: {count} of the {LEAST_CALLS} answered calls that advice needs, "
            f"under the present settings. Send {LEAST_CALLS - count} more."
        )
        return Diagnosis(route=name, calls=count, status="too_little_data", message=message)
    return None


def _diagnosis(traffic: Traffic, *, advised: bool) -> Diagnosis:
    parts = split(traffic)
    nothing = f"Nothing to gain: no lever that is off would save {LEAST_SHARE:.0%} and {LEAST_MS:.0f} ms."
    return Diagnosis(
        route=traffic.name,
        calls=len(traffic.calls),
        status="advised" if advised else "nothing_to_gain",
        message="" if advised else nothing,
        ttft_p95_ms=round(traffic.waits.percentile("ttft"), 1),
        total_p95_ms=round(traffic.waits.percentile("total"), 1),
        bottleneck=bottleneck(parts),
        ttft_bottleneck=bottleneck(parts, of_ttft=True),
        parts=parts,
    )


def _targets(route: Route, registry: Registry) -> dict[str, Target]:
    """Those that this configuration still knows."""
    targets = {}
    for name in route.targets:
        try:
            target = registry.target(name)
        except UnknownModel:
            continue
        targets[target.name] = target
    return targets


def _registry(config: Config) -> Registry:
    """No provider is called, so advice must not depend on which keys this shell happens to have."""
    entries = load_catalogue().values()
    keys = [*(entry.key_env for entry in entries), *(own.api_key_env for own in config.providers.values())]
    environ = {name: "unused" for name in keys if name}
    environ |= {entry.base_url_env: "http://unused.invalid" for entry in entries if entry.base_url_env}
    return Registry(config, environ, {name: ModelConfig() for name in ("default", *config.engines)})
