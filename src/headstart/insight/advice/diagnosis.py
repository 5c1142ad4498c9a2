"""Where a route's time goes in a typical call and in a slow one, and which part is the bottleneck."""

from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import asdict

from headstart.insight.advice.traffic import Split, Traffic
from headstart.insight.reports.breakdown import app_phases, breakdown_of

_ALWAYS_SHOWN = ("retrieval", "assembly", "network", "queue", "prefill", "generation")


class Part(Struct):
    name: str
    median_ms: float
    tail_ms: float
    estimated: bool


def parts_of(traffic: Traffic) -> list[Part]:
    """Each part's mean over the calls around the median, and over the slowest twentieth."""
    breakdown = breakdown_of([app_phases(call.record) | asdict(call.split) for call in traffic.calls])
    apps = sorted({name for call in traffic.calls for name in app_phases(call.record)})
    parts = []
    for name in (*apps, *Split.__struct_fields__):
        means = breakdown.whole_answer if name == "generation" else breakdown.first_output
        median, tail = round(means.median.get(name, 0.0), 1), round(means.tail.get(name, 0.0), 1)
        if name in _ALWAYS_SHOWN or max(median, tail) >= 1:
            parts.append(Part(name, median, tail, _estimated(traffic, name)))
    return parts


def bottleneck(parts: Iterable[Part]) -> str:
    return max(parts, key=lambda part: part.tail_ms).name


def _estimated(traffic: Traffic, name: str) -> bool:
    attempts = [call.run.attempt for call in traffic.answered_upstream]
    if name == "generation":
        return not all(attempt.streamed for attempt in attempts)
    if name == "prefill":
        return not all(attempt.engine and attempt.engine.prefill_ms is not None for attempt in attempts)
    return name in ("network", "queue")  # a provider does not say which of these it spent its time on
