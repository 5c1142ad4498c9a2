"""Where a route's time goes in a typical call and in a slow one, and which part is the bottleneck."""

from statistics import fmean

from msgspec import Struct
from msgspec.structs import asdict

from headstart.insight.advice.traffic import Timed, Traffic
from headstart.insight.breakdown import APP_PREFIX, MEDIAN, TAIL, Phases

_ALWAYS_SHOWN = ("retrieval", "assembly", "network", "queue", "prefill", "generation")
_INFERRED = ("network", "queue", "prefill")  # a provider does not say which of these it spent its time on


class Part(Struct):
    name: str
    median_ms: float
    tail_ms: float
    estimated: bool


def split(traffic: Traffic) -> list[Part]:
    """Each part's mean over the calls around the median, and over the slowest twentieth."""
    waits = [_phases(each) for each in traffic.calls]
    names = dict.fromkeys(sorted({name for wait in waits for name in wait if name.startswith(APP_PREFIX)}))
    names |= dict.fromkeys(name for name in waits[0] if not name.startswith(APP_PREFIX))
    # Long answers would otherwise decide which calls count as slow to start.
    by_start = sorted(waits, key=lambda wait: sum(wait.values()) - wait["generation"])
    by_end = sorted(waits, key=lambda wait: sum(wait.values()))
    parts = []
    for name in names:
        ranked = by_end if name == "generation" else by_start
        median, tail = (_mean(ranked, name, *ranks) for ranks in (MEDIAN, TAIL))
        if name in _ALWAYS_SHOWN or max(median, tail) >= 1:
            parts.append(Part(name, median, tail, _estimated(traffic, name)))
    return parts


def bottleneck(parts: list[Part], *, of_ttft: bool = False) -> str:
    among = [part for part in parts if not (of_ttft and part.name == "generation")]
    return max(among, key=lambda part: part.tail_ms).name


def _phases(each: Timed) -> Phases:
    return {APP_PREFIX + name: ms for name, ms in each.call.app_phases.items()} | asdict(each.parts)


def _mean(ranked: list[Phases], name: str, low: float, high: float) -> float:
    first = int(low * len(ranked))
    chosen = ranked[first : max(first + 1, round(high * len(ranked)))]
    return round(fmean(wait.get(name, 0.0) for wait in chosen), 1)


def _estimated(traffic: Traffic, name: str) -> bool:
    attempts = [run.attempt for *_, run in traffic.upstream]
    if name == "generation":
        return not all(attempt.streamed for attempt in attempts)
    if name == "prefill":
        return not all(attempt.engine and attempt.engine.prefill_ms is not None for attempt in attempts)
    return name in _INFERRED
