"""A report as tables for the terminal. A table with nothing to say is left out."""

from collections.abc import Iterable, Iterator, Sequence

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from headstart.insight.figures import Figures, Percentiles
from headstart.insight.objectives import Verdict
from headstart.insight.report import Report
from headstart.insight.units import NOTHING, dollars, duration, percent, speed

_VERDICTS = {True: "held", False: "MISSED", None: "not measured"}


def print_report(report: Report, window: str) -> None:
    Console(soft_wrap=True).print(Text("\n\n").join(filter(None, _tables(report, window))))


def _tables(report: Report, window: str) -> Iterator[Text]:
    by = " / ".join(report.groups[0].key)
    groups: list[tuple[str, Figures]] = [
        (" / ".join(value or "(none)" for value in group.key.values()), group) for group in report.groups
    ]
    with_all = [*groups, ("all", report.overall)] if len(groups) > 1 else groups
    yield _table(
        f"Latency in the last {window}: p50 p95 p99",
        [by, "calls", "errors", "TTFT", "tokens/s", "total"],
        ([name, f"{each.calls:,}", f"{each.errors:,}", *_percentiles(each)] for name, each in with_all),
    )
    yield _table(
        "Cost",
        [by, "tokens in", "cached", "out", "cost", "losers", "background"],
        ([name, *_bill(each)] for name, each in with_all),
        _cost_notes(report.overall),
    )
    yield _table(
        "Budgets",
        ["route", "objective", "limit", "observed", "missed", "allowed", ""],
        ([route, *_verdict(each)] for route, verdicts in report.budgets.items() for each in verdicts),
    )
    yield _table(
        "Races",
        [by, "raced", "won by the hedge", "failed over"],
        (
            [name, _share(each.races, each.calls), _share(each.hedge_wins, each.races), f"{each.failovers:,}"]
            for name, each in groups
            if each.races or each.failovers
        ),
    )
    yield _table(
        "Caches",
        [by, "layer", "hits", "time saved", "money saved"],
        (
            [name, layer, _share(did.hits, did.lookups), duration(did.saved_ms), dollars(did.saved_usd)]
            for name, each in groups
            for layer, did in each.cache.items()
        ),
        "The time that a prefix saves is an estimate." if "prefix" in report.overall.cache else "",
    )
    yield _table(
        "Output caps",
        [by, "capped calls", "answers cut"],
        (
            [name, f"{each.capped:,}", _share(each.cut_by_cap, each.capped)]
            for name, each in groups
            if each.capped
        ),
    )


def _table(title: str, columns: Sequence[str], rows: Iterable[Sequence[str]], note: str = "") -> Text:
    """Laid out here, since rich's tables cut figures short on a narrow screen and take 2 ms a row."""
    cells = [columns, *([_printable(name), *figures] for name, *figures in rows)]
    if len(cells) == 1:
        return Text()
    first, *others = (max(map(cell_len, column)) for column in zip(*cells, strict=True))
    heading, *lines = (
        "  ".join([name + " " * (first - cell_len(name)), *map(str.rjust, figures, others)]).rstrip()
        for name, *figures in cells
    )
    body = Text("\n".join(lines))
    body.highlight_regex("(?m)held$", "green")
    body.highlight_regex("(?m)MISSED$", "bold red")
    return Text("\n").join(
        filter(None, [Text(title, "bold"), Text(heading, "underline"), body, Text(note, "dim")])
    )


def _printable(name: str) -> str:
    """Clients choose the names of models, and must not be able to send the terminal commands."""
    return "".join(char if char.isprintable() else "\ufffd" for char in name)


def _percentiles(each: Figures) -> Iterator[str]:
    measures: list[Percentiles] = [each.ttft_ms, each.tokens_per_second, each.total_ms]
    for measure, show, width in zip(measures, (duration, speed, duration), (5, 3, 5), strict=True):
        yield " ".join(show(value).rjust(width) for value in (measure.p50, measure.p95, measure.p99))


def _bill(each: Figures) -> list[str]:
    cost = dollars(each.cost_usd)
    if each.cost_usd is not None:
        cost = ("~" if each.estimated_cost_usd else "") + cost + ("+" if each.unpriced_attempts else "")
    unknown = each.cost_usd is None and each.lost_attempts
    return [
        *(f"{tokens:,}" for tokens in (each.input_tokens, each.cached_tokens, each.output_tokens)),
        cost,
        f"~{dollars(each.loser_cost_usd)}" if each.loser_cost_usd else dollars(None if unknown else 0),
        dollars(each.background_cost_usd) if each.background_cost_usd else NOTHING,
    ]


def _cost_notes(overall: Figures) -> str:
    notes = ["~ holds estimates: a cancelled attempt reports no usage."] if overall.estimated_cost_usd else []
    if overall.unpriced_attempts:
        mark = "" if overall.cost_usd is None else "+ "
        notes.append(f"{mark}{overall.unpriced_attempts:,} attempts have no price: set the models' `prices`.")
    return "\n".join(notes)


def _verdict(each: Verdict) -> list[str]:
    figures = [each.show(each.limit), each.show(each.observed), percent(each.misses, each.calls)]
    return [each.objective, *figures, f"{each.allowed:.0%}", _VERDICTS[each.held]]


def _share(part: int, whole: int) -> str:
    return f"{part:,} ({percent(part, whole)})"
