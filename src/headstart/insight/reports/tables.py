"""A report as tables for the terminal. A table with nothing to say is left out."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from rich.cells import cell_len

from headstart.insight.objectives import Verdict
from headstart.insight.reports.figures import Figures, Layer
from headstart.insight.reports.report import Report
from headstart.render.lines import Line, print_lines, printable
from headstart.render.units import AT_LEAST_NOTE, NOTHING, bound, dollars, duration, percent, plural, speed

MAX_ROWS = 100  # of users, tags or sessions, which clients can make without end
MAX_LABEL = 64  # characters of a user, tag or session, since one long one would widen every row
_FROM_CLIENTS = frozenset({"user", "tag", "session"})
_VERDICTS = {True: "held", False: "MISSED", None: "not measured"}
_FAILING = {True: "FAILING", False: "MISSED, FAILING", None: "FAILING"}
_BAD = {_VERDICTS[False], *_FAILING.values()}


def print_report(report: Report, window: str) -> None:
    by = " / ".join(report.groups[0].key)
    rows, notes = report.groups, report.notes
    if len(rows) > MAX_ROWS and not _FROM_CLIENTS.isdisjoint(rows[0].key):
        notes = [*notes, f"These are the {MAX_ROWS} costliest of {len(rows):,}; --json has them all."]
        rows = sorted(rows, key=lambda row: (row.cost_usd or 0, row.calls), reverse=True)[:MAX_ROWS]
    groups: list[tuple[str, Figures]] = [
        (" / ".join(_label(*part) for part in row.key.items()), row) for row in rows
    ]
    with_all = [*groups, ("all", report.overall)] if len(groups) > 1 else groups
    latency = _table(
        f"Latency in the last {window}: p50 p95 p99",
        [by, "calls", "errors", "cancelled", "TTFT", "tokens/s", "total"],
        ([name, *_counts(each), *_percentiles(each)] for name, each in with_all),
        [AT_LEAST_NOTE] * any(each.ttft_ms.at_least or each.total_ms.at_least for _, each in with_all),
    )
    cost = _table(
        "Cost",
        [by, "tokens in", "cached", "out", "cost", "losers", "failed", "background"],
        ([name, *_bill(each)] for name, each in with_all),
        _cost_notes(report.overall),
    )
    budgets = _budgets(report)
    print_lines(chain(latency, cost, budgets, _bought(by, groups), _races(by, groups), _caches(by, groups)))
    print_lines(chain(_learning(report), _preparations(by, groups), _caps(by, groups)))
    print_lines(Line(note, "dim") for note in notes)


def _label(dimension: str, value: str) -> str:
    if dimension in _FROM_CLIENTS and len(value) > MAX_LABEL:
        return f"{value[: MAX_LABEL // 2]}…{value[1 - MAX_LABEL // 2 :]}"
    return value or "(none)"


def _budgets(report: Report) -> Iterator[Line]:
    notes = [
        f"{percent(verdicts[0].failed, 1)} of the calls on {printable(route)} failed, and a quick failure "
        "misses no limit. `headstart advise` names the targets and the cause."
        for route, verdicts in report.budgets.items()
        if verdicts and verdicts[0].failing
    ]
    rows = ([route, *_verdict(each)] for route, verdicts in report.budgets.items() for each in verdicts)
    columns = ["route", "objective", "limit", "observed", "missed", "allowed", ""]
    return _table("Budgets", columns, rows, notes)


def _bought(by: str, groups: Sequence[tuple[str, Figures]]) -> Iterator[Line]:
    rows = (
        [
            name,
            NOTHING if bought.extra_cost is None else percent(bought.extra_cost, 1),
            dollars(None) if bought.extra_cost_usd is None else f"~{dollars(bought.extra_cost_usd)}",
            f"~{_share(round(bought.calls_saved), each.calls)}",
            f"~{duration(bought.time_saved_ms)}",
        ]
        for name, each in groups
        if (bought := each.bought)
    )
    notes = [
        "~ marks an estimate. A saved call would have missed its budget with one standard attempt.",
        "Extra is a share of the cost of the calls that had money to spend.",
    ]
    return _table(
        "What speed cost, and bought", [by, "extra", "spent", "calls saved", "time saved"], rows, notes
    )


def _races(by: str, groups: Sequence[tuple[str, Figures]]) -> Iterator[Line]:
    rows = (
        [name, _share(each.races, each.calls), _share(each.hedge_wins, each.races), f"{each.failovers:,}"]
        for name, each in groups
        if each.races or each.failovers
    )
    return _table("Races", [by, "raced", "won by the hedge", "failed over"], rows)


def _caches(by: str, groups: Sequence[tuple[str, Figures]]) -> Iterator[Line]:
    rows = (
        [name, kind, _share(layer.hits, layer.lookups), *_savings(layer)]
        for name, each in groups
        for kind, layer in each.cache.items()
    )
    has_prefix = any("prefix" in each.cache for _, each in groups)
    notes = ["The time that a prefix saves is an estimate."] if has_prefix else []
    return _table("Caches", [by, "layer", "hits", "time saved", "money saved"], rows, notes)


def _learning(report: Report) -> Iterator[Line]:
    for route, progress in report.similar_learning.items():
        got = f"{progress.compared:,} of at least {progress.needed:,}" if progress.needed else "none of the"
        yield Line(f"The similar cache of {printable(route)} is still learning, and serves nothing yet.")
        yield Line(f"It has {got} comparisons of cached and fresh answers that it needs.", "dim")
        yield Line()


def _preparations(by: str, groups: Sequence[tuple[str, Figures]]) -> Iterator[Line]:
    rows = []
    for name, each in groups:
        if done := each.preparations:
            money = [
                NOTHING if each.cost_usd is None else dollars(usd) for usd in (done.cost_usd, done.wasted_usd)
            ]
            rows.append(
                [name, f"{done.sent:,}", _share(done.used, done.sent), f"~{duration(done.saved_ms)}", *money]
            )
    return _table("Preparations", [by, "sent", "used", "time saved", "cost", "wasted"], rows)


def _caps(by: str, groups: Sequence[tuple[str, Figures]]) -> Iterator[Line]:
    rows = (
        [name, f"{each.capped:,}", _share(each.cut_by_cap, each.capped)]
        for name, each in groups
        if each.capped
    )
    return _table("Output caps", [by, "capped calls", "answers cut"], rows)


def _table(
    title: str, columns: Sequence[str], rows: Iterable[Sequence[str]], notes: Iterable[str] = ()
) -> Iterator[Line]:
    """Laid out here, since rich's tables cut figures short on a narrow screen and take 2 ms a row."""
    body = [[printable(name), *figures] for name, *figures in rows]
    if not body:
        return
    name_width, *widths = (max(map(cell_len, column)) for column in zip(columns, *body, strict=True))

    def aligned(name: str, *figures: str) -> str:
        padding = " " * (name_width - cell_len(name))
        return "  ".join([name + padding, *map(str.rjust, figures, widths)]).rstrip()

    yield Line(title, "bold")
    yield Line(aligned(*columns), "underline")
    yield from (Line(aligned(*row), "red" if row[-1] in _BAD else None) for row in body)
    yield from (Line(note, "dim") for note in notes)
    yield Line()


def _counts(each: Figures) -> list[str]:
    return [f"{count:,}" for count in (each.calls, each.errors, each.cancelled)]


def _savings(layer: Layer) -> list[str]:
    money = dollars(layer.saved_usd) if layer.saved_usd else NOTHING  # zero also where no price is known
    return [duration(layer.saved_ms), money]


def _percentiles(each: Figures) -> Iterator[str]:
    measures = ((each.ttft_ms, duration, 5), (each.tokens_per_second, speed, 3), (each.total_ms, duration, 5))
    for measure, show, width in measures:
        values = {"p50": measure.p50, "p95": measure.p95, "p99": measure.p99}
        yield " ".join(bound(show(ms), name in measure.at_least).rjust(width) for name, ms in values.items())


def _bill(each: Figures) -> list[str]:
    cost = dollars(each.cost_usd)
    if each.cost_usd is not None:
        cost = ("~" if each.estimated_cost_usd else "") + cost + ("+" if each.unpriced_attempts else "")
    losers_unpriced = each.cost_usd is None and each.lost_attempts
    losers_cost = dollars(each.loser_cost_usd or (None if losers_unpriced else 0))
    return [
        *(f"{tokens:,}" for tokens in (each.input_tokens, each.cached_tokens, each.output_tokens)),
        cost,
        f"~{losers_cost}" if each.loser_cost_usd else losers_cost,
        f"~{dollars(each.failed_cost_usd)}" if each.failed_cost_usd else NOTHING,
        dollars(each.background_cost_usd) if each.background_cost_usd else NOTHING,
    ]


def _cost_notes(overall: Figures) -> Iterator[str]:
    if overall.estimated_cost_usd:
        yield "~ holds estimates: a cancelled attempt reports no usage."
    if overall.unpriced_attempts:
        mark = "" if overall.cost_usd is None else "+ "
        yield f"{mark}{plural(overall.unpriced_attempts, 'attempt')} had no price: set the models' `prices`."


def _verdict(each: Verdict) -> list[str]:
    figures = [each.show(each.limit), each.observed_text, percent(each.misses, each.calls)]
    return [
        each.objective,
        *figures,
        f"{each.allowed:.0%}",
        (_FAILING if each.failing else _VERDICTS)[each.held],
    ]


def _share(part: int, whole: int) -> str:
    return f"{part:,} ({percent(part, whole)})"
