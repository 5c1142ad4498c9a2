"""A report as tables for the terminal. A table with nothing to say is left out."""

from collections.abc import Iterable, Iterator, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from headstart.insight.figures import Figures, Percentiles
from headstart.insight.objectives import Verdict
from headstart.insight.report import Report
from headstart.insight.units import NOTHING, dollars, duration, percent, speed

_VERDICTS = {True: Text("held", "green"), False: Text("MISSED", "bold red"), None: Text("no calls", "dim")}


def print_report(report: Report, window: str) -> None:
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 200
    for table in _tables(report, window):
        if table.row_count:
            console.print(table, "")


def _tables(report: Report, window: str) -> Iterator[Table]:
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


def _table(title: str, columns: Sequence[str], rows: Iterable[Sequence[str | Text]], note: str = "") -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    table.title, table.title_justify, table.title_style = title, "left", "bold"
    table.caption, table.caption_justify = note, "left"
    table.add_column(columns[0], overflow="fold")
    for column in columns[1:]:
        table.add_column(column, justify="right", no_wrap=True)
    for name, *cells in rows:
        table.add_row("".join(char if char.isprintable() else "\ufffd" for char in str(name)), *cells)
    return table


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
        notes.append(f"+ {overall.unpriced_attempts:,} attempts have no price: set their models' `prices`.")
    return "\n".join(notes)


def _verdict(each: Verdict) -> list[str | Text]:
    figures = [each.show(each.limit), each.show(each.observed), percent(each.misses, each.calls)]
    return [each.objective, *figures, f"{each.allowed:.0%}", _VERDICTS[each.held]]


def _share(part: int, whole: int) -> str:
    return f"{part:,} ({percent(part, whole)})"
