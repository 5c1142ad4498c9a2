"""Advice as people read it."""

from collections.abc import Iterator

from rich.console import Console
from rich.text import Text

from headstart.insight.advice.advisor import Counsel, Diagnosis
from headstart.insight.advice.ranking import Advice
from headstart.insight.units import dollars, duration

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


def print_counsel(counsel: Counsel) -> None:
    console = Console(soft_wrap=True)
    for words, style in _lines(counsel):
        # Clients choose the names of models and phases, and must not be able to send the terminal commands.
        console.print(Text("".join(char if char.isprintable() else "\ufffd" for char in words), style))


def _lines(counsel: Counsel) -> Iterator[tuple[str, str]]:
    if not counsel.routes:
        yield f"{counsel.message} Send some through `headstart serve`, or raise --since.", ""
    for route in counsel.routes:
        yield from _route(route)
        yield from (
            (f"  ! {each.message}", "yellow") for each in counsel.findings if each.route == route.route
        )
        yield "", ""
    for rank, advice in enumerate(counsel.advice, 1):
        yield from _advice(rank, advice)
    if any(route.parts for route in counsel.routes):
        yield "~ marks an estimate. Each prediction is for that change alone.", "dim"


def _route(route: Diagnosis) -> Iterator[tuple[str, str]]:
    tails = f"; p95 TTFT {duration(route.ttft_p95_ms)}, total {duration(route.total_p95_ms)}"
    yield f"{route.route}: {route.calls:,} calls{tails if route.parts else ''}", "bold"
    if route.parts:
        width = max(len(part.name) for part in route.parts)
        yield f"  {'':{width}}  {'usual':>8}  {'slow':>8}", "dim"
        for part in route.parts:
            usual, slow = ("~" * part.estimated + duration(ms) for ms in (part.median_ms, part.tail_ms))
            yield f"  {part.name:{width}}  {usual:>8}  {slow:>8}", ""
        yield f"  Bottleneck: {_explained(route.bottleneck)}.", ""
        if route.ttft_bottleneck != route.bottleneck:
            yield f"  Before the first word: {_explained(route.ttft_bottleneck)}.", ""
    if route.message:
        yield f"  {route.message}", ""


def _explained(part: str | None) -> str:
    return f"{part} ({_MEANINGS.get(part or '', 'the application, before it called')})"


def _advice(rank: int, advice: Advice) -> Iterator[tuple[str, str]]:
    about, usd = "~" * advice.estimated, advice.extra_cost_usd
    yield (
        f"{rank}. {advice.lever} on {advice.route}: p95 {_METRICS[advice.metric]} "
        f"{duration(advice.current_ms)} -> {about}{duration(advice.predicted_ms)}, "
        f"p50 {duration(advice.current_p50_ms)} -> {about}{duration(advice.predicted_p50_ms)}; "
        f"{advice.calls_helped:.0%} of calls get faster",
        "bold",
    )
    yield f"   {advice.why}", ""
    money = "no prices are known" if usd is None else f"{'+' * (usd > 0)}{dollars(usd)} a thousand calls"
    yield f"   Extra cost: {advice.extra_cost} ({money}).", ""
    if advice.new_route:
        yield "   Add this route. It takes over the model's name, so the application stays as it is:", ""
    else:
        yield f"   Set this in the route's table, in place of any `{advice.lever}` there:", ""
    yield from ((f"     {line}", "cyan") for line in (advice.table, *advice.config.splitlines()))
    yield "", ""
