"""Prints advice in the terminal."""

from collections.abc import Iterator

from headstart.insight.advice.advisor import AdviceReport, Diagnosis
from headstart.insight.advice.quotes import Quote
from headstart.insight.advice.ranking import Advice
from headstart.insight.objectives import FAILURES_ALLOWED
from headstart.render.lines import Line, print_lines
from headstart.render.units import AT_LEAST_NOTE, bound, dollars, duration

_FRONTIER_SHOWN = 6
_METRICS = {"ttft": "TTFT", "total": "total time"}
_MEANINGS = {
    "retrieval": "fetching documents; lower `retrieve.deadline`, or raise `retrieve.ttl`",
    "assembly": "the gateway's own work",
    "failover": "waiting on an attempt that did not answer",
    "network": "reaching the provider; a nearer region would help",
    "queue": "waiting for a slot, or for the provider to begin",
    "prefill": "reading the prompt",
    "thinking": "reasoning before the first word; `output.reasoning_effort` lowers it",
    "generation": "writing the answer",
}


def print_advice(report: AdviceReport) -> None:
    print_lines(_lines(report))


def _lines(report: AdviceReport) -> Iterator[Line]:
    if not report.routes:
        yield Line(f"{report.message} Send some through `headstart serve`, or raise --since.")
    for quote in report.quotes:
        yield from _quote(quote)
    for route in report.routes:
        yield from _route(route)
        for finding in report.findings:
            if finding.route == route.route:
                yield Line(f"  ! {finding.message}", "yellow")
        yield Line()
    for rank, advice in enumerate(report.advice, 1):
        yield from _advice(rank, advice)
    if any(route.parts for route in report.routes):
        yield Line("~ marks an estimate. Each prediction is for that change alone.", "dim")
    if any(part.tail_at_least for route in report.routes for part in route.parts):
        yield Line(AT_LEAST_NOTE, "dim")


def _quote(quote: Quote) -> Iterator[Line]:
    bad = quote.held is False or quote.failed > FAILURES_ALLOWED
    yield Line(f"{quote.route}, {quote.objective}: {quote.verdict}", "red" if bad else "bold")
    if quote.levers:
        yield Line("  What would move it:")
        yield from (Line(f"  - {lever}") for lever in quote.levers)
    if len(quote.frontier) > 1 and not quote.easy:
        points = quote.frontier[:: -(len(quote.frontier) // _FRONTIER_SHOWN + 1)][::-1]
        shown = [quote.frontier[0], *(point for point in points if round(point.extra_cost, 2))]
        prices = ", ".join(f"{_time(point.ms, True)} at {point.extra_cost:.0%}" for point in shown)
        yield Line(f"  By extra spend: {prices}.", "dim")
    yield Line()


def _route(route: Diagnosis) -> Iterator[Line]:
    calls = "1 call" if route.calls == 1 else f"{route.calls:,} calls"
    yield Line(f"{route.route}: {calls}{_tails(route) if route.parts else ''}", "bold")
    if route.parts:
        width = max(len(part.name) for part in route.parts)
        yield Line(f"  {'':{width}}  {'usual':>8}  {'slow':>8}", "dim")
        for part in route.parts:
            usual = _time(part.median_ms, part.estimated, part.median_at_least)
            slow = _time(part.tail_ms, part.estimated, part.tail_at_least)
            yield Line(f"  {part.name:{width}}  {usual:>8}  {slow:>8}")
        yield Line(f"  Bottleneck: {_explained(route.bottleneck)}.")
        if route.ttft_bottleneck != route.bottleneck:
            yield Line(f"  Before the first word: {_explained(route.ttft_bottleneck)}.")
    if route.message:
        yield Line(f"  {route.message}")


def _tails(route: Diagnosis) -> str:
    """A budget's TTFT is the provider's first token, which a client that does not stream never sees."""
    first = bound(duration(route.ttft_p95_ms), "ttft" in route.at_least)
    total = bound(duration(route.total_p95_ms), "total" in route.at_least)
    if route.unstreamed == route.calls:
        return f", none streamed; p95 total {total}"
    if route.unstreamed:
        return f", {route.unstreamed:,} not streamed; p95 wait for any output {first}, total {total}"
    return f"; p95 TTFT {first}, total {total}"


def _explained(part: str | None) -> str:
    return f"{part} ({_MEANINGS.get(part or '', 'the application, before it called')})"


def _advice(rank: int, advice: Advice) -> Iterator[Line]:
    now = _time(advice.current_ms, at_least=advice.at_least)
    p95 = f"{now} -> {_time(advice.predicted_ms, advice.estimated)}"
    p50 = f"{duration(advice.current_p50_ms)} -> {_time(advice.predicted_p50_ms, advice.estimated)}"
    tail = f"p{advice.percentile} {_METRICS[advice.metric]} {p95}"
    helped = f"{advice.calls_helped:.0%}" if advice.calls_helped >= 0.01 else "under 1%"
    gains = f"{tail}, p50 {p50}; {helped} of calls get faster"
    yield Line(f"{rank}. {advice.lever} on {advice.route}: {gains}", "bold")
    yield Line(f"   {advice.why}")
    usd = advice.extra_cost_usd
    money = (
        "no prices are known" if usd is None else f"{'+' if usd > 0 else ''}{dollars(usd)} a thousand calls"
    )
    yield Line(f"   Extra cost: {advice.extra_cost} ({money}).")
    if advice.new_route:
        yield Line("   Add this route. It takes over the model's name, so the application stays as it is:")
    else:
        key = advice.config.split()[0]
        yield Line(f"   Set this in the route's table, in place of any `{key}` there:")
    yield from (Line(f"     {line}", "cyan") for line in (advice.table, *advice.config.splitlines()))
    yield Line()


def _time(ms: float, estimated: bool = False, at_least: bool = False) -> str:
    return f"~{duration(ms)}" if estimated and not at_least else bound(duration(ms), at_least)
