"""Quotes, tried against the real controller in virtual time."""

import tomllib
from random import Random
from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks.routing import data
from benchmarks.routing.world import Simulated, World, extra, in_virtual_time, ttft
from headstart.config.load import parse_config
from headstart.insight.advice.advisor import make_advice, price_line
from headstart.insight.advice.quotes import Quote
from headstart.insight.advice.survival import fit_curve, smoothed
from headstart.insight.advice.text import print_advice
from headstart.insight.advice.verdicts import budget_line, remedy_of
from headstart.insight.reports.figures import figures
from headstart.ledger.recording import summarize as finish
from headstart.ledger.summary import summarize
from tests.ledger.records import BOX, attempt, call, hung

SIM = '[providers.sim]\nbase_url = "http://127.0.0.1:9/v1"\n'


def lognormal(median, sigma, seed):
    dice = Random(seed)
    return lambda request: median * dice.lognormvariate(0, sigma)


def heavy():
    return {name: Simulated(lognormal(0.25, 0.8, name)) for name in "ab"}


def run(targets, lines, calls=500, fallbacks=None):
    async def simulate():
        return await World(targets, lines, fallbacks=fallbacks).arriving(data.poisson(2, calls, 0))

    records = in_virtual_time(simulate())
    for record in records:
        finish(record)
    return records


def advised(records, lines, targets="ab", more=""):
    route = f"[routes.route]\ntargets = {[f'sim/{name}' for name in targets]}\n{lines}"
    return make_advice(parse_config(f"{SIM}{more}\n{route}"), {"route": records})


def on_box(lines, **calls):
    return make_advice(parse_config(f"{BOX}[routes.support]\n{lines}"), calls)


def test_following_the_quote_holds_the_budget_for_about_its_price(capsys):
    line = 'budget = { ttft_p95 = "550ms", max_extra_cost = 0.1 }'
    before = run(heavy(), line)
    report = advised(before, line)
    [quote], [advice] = report.quotes, report.advice
    after = run(heavy(), advice.config, calls=1000)

    assert (quote.held, quote.reachable, advice.config) == (False, True, quote.config)
    assert quote.predicted_ms == pytest.approx(1000 * ttft(before, 0.95), rel=0.15)
    assert ttft(after, 0.95) <= 0.55 * 1.03
    # 16% of waits pass the limit. A hedge saves enough of them if it starts by 178 ms, as on 66% of calls.
    assert quote.extra_cost == pytest.approx(0.66, rel=0.3) and extra(after) <= quote.recommended
    costs, times = zip(*((point.extra_cost, point.ms) for point in quote.frontier), strict=True)
    assert list(costs) == sorted(costs) and list(times) == sorted(times, reverse=True)
    print_advice(report)
    first = capsys.readouterr().out.splitlines()[0]
    assert "550ms is missed by" in first and f"set `max_extra_cost = {quote.recommended:g}`" in first

    # Only the calls under the new ceiling say whether it is kept.
    [again] = advised(before + after[:400], advice.config).quotes
    assert (again.calls, again.max_extra_cost) == (400, quote.recommended)

    bought = figures(summarize(after)).bought
    would_miss = sum(lognormal(0.25, 0.8, n)(None) > 0.55 for n in range(5000)) / 5
    assert bought.extra_cost == pytest.approx(extra(after), abs=0.01)
    assert bought.calls_saved == pytest.approx(would_miss - sum(c.ttft_ms > 550 for c in after), rel=0.4)


def test_a_budget_under_every_targets_floor_is_out_of_reach():
    line = 'budget = { ttft_p95 = "300ms" }'
    records = run({name: Simulated(lognormal(0.6, 0.05, name)) for name in "ab"}, line, calls=100)
    report = advised(records, line)
    [quote] = report.quotes

    assert (quote.reachable, quote.extra_cost, report.advice) == (False, None, [])
    assert quote.best_ms == pytest.approx(620, rel=0.1)
    assert "out of reach: the best at any price is" in quote.verdict
    assert any("fallbacks" in lever for lever in quote.levers)


def test_a_budget_that_is_out_of_reach_is_still_told_what_a_modest_spend_buys():
    def targets():
        return {name: Simulated(lognormal(0.3, 1.2, name)) for name in "ab"}

    line = 'budget = { ttft_p95 = "50ms" }'
    report = advised(run(targets(), line), line)
    [advice] = report.advice
    assert report.quotes[0].reachable is False and advice.lever == "budget"
    [after] = advised(run(targets(), advice.config), advice.config).quotes
    assert after.observed_ms == pytest.approx(advice.predicted_ms, rel=0.15)
    assert after.observed_ms < advice.current_ms


def test_a_tier_counts_once_it_has_been_tried():
    def target():
        settings = {"tiers": {"priority": 2.0}}
        tiers = {"priority": lognormal(0.1, 0.2, 1)}
        return {"a": Simulated(lognormal(0.6, 0.1, 0), settings=settings, tiers=tiers)}

    def quote(ceiling):
        line = f'budget = {{ ttft_p95 = "300ms", max_extra_cost = {ceiling} }}'
        return advised(run(target(), line, 200), line, "a", "models.a.tiers = { priority = 2.0 }").quotes[0]

    untried, tried = quote(0), quote(0.1)

    assert not untried.reachable and "priority tier, still untried" in untried.verdict
    assert "max_extra_cost = 0.1" in untried.levers[0]
    assert tried.reachable and tried.extra_cost == pytest.approx(1, abs=0.15)


def test_a_fallback_counts_as_far_as_its_share_allows():
    def quote(share):
        dice = Random(0)
        line = f'budget = {{ ttft_p95 = "500ms", max_extra_cost = 0.2, max_fallback_share = {share} }}'
        slow = {"a": Simulated(lambda request: dice.uniform(0.45, 0.51))}
        records = run(slow, line, 200, {"spare": Simulated(lognormal(0.05, 0.1, 0))})
        return advised(records, f'fallbacks = ["sim/spare"]\n{line}', "a").quotes[0]

    assert quote(0.98).best_ms < 150 < 450 < quote(0.02).best_ms


def test_an_easily_held_budget_names_a_cheaper_target():
    dear = [call(attempt("box/n"), ago=60 - n) for n in range(30)]
    cheap = [call(attempt(first_token_ms=300), ttft_ms=300, route="box/m") for _ in range(12)]

    def quote(limit):
        lines = f'targets = ["box/n"]\nbudget = {{ ttft_p95 = "{limit}" }}'
        for record in dear:
            record.cost_usd = 0.012
        return on_box(lines, **{"support": dear, "box/m": cheap}).quotes[0]

    assert (quote("1s").extra_cost, quote("1s").cheaper.saving) == (0, 0.9)
    assert "box/m would hold it too" in quote("1s").verdict
    assert quote("250ms").cheaper is None


def test_every_objective_has_a_quote_even_without_figures():
    lines = 'targets = ["box/m"]\nbudget = "chat"'
    slow_writer = [call(attempt(tokens_per_second=10)) for _ in range(30)]
    quotes = {quote.objective: quote for quote in on_box(lines, support=slow_writer).quotes}
    assert {name: quote.reachable for name, quote in quotes.items()} == {
        "ttft_p95": True,
        "tps_p50": False,
        "total_p95": True,
    }
    assert [quote.reachable for quote in on_box(lines, support=[call()]).quotes] == [None] * 3
    assert len(on_box(lines, other=[call(route="other")]).quotes) == 3
    stuck = on_box(lines, support=[hung(5000) for _ in range(30)]).quotes[0]
    assert (stuck.at_least, stuck.missed) == (True, 1) and "No target answers" in stuck.verdict


@pytest.mark.parametrize(
    "written", ['"chat"', '{ preset = "agent", ttft_p95 = "1.25s" }', '{ total_p99 = "2m", tps_p50 = 20 }']
)
def test_the_line_to_copy_keeps_the_rest_of_the_budget(written):
    def parsed(value):
        return parse_config(f'[routes.r]\ntargets = ["a/b"]\nbudget = {value}').routes["r"].budget

    line = budget_line(parsed(written), 0.4)
    changed = parsed(line)
    assert tomllib.loads(f"x = {line}")["x"]["max_extra_cost"] == 0.4
    changed.max_extra_cost = 0.0
    assert changed == parsed(written)


def test_stalls_are_not_smoothed_away():
    dice = np.random.default_rng(0)
    waits, ended = dice.lognormal(-1.5, 0.1, 500) + 4 * (dice.random(500) < 0.12), np.zeros(500, bool)
    estimate = smoothed(waits, ended, fit_curve(waits, ended))
    assert estimate.beyond(0.35) == pytest.approx(estimate.beyond(3.5), abs=0.02)
    assert estimate.beyond(3.5) == pytest.approx(np.mean(waits > 3.5), abs=0.015)


def test_waits_that_were_all_cut_short_leave_a_tail_beyond_them():
    waits, cut_short = np.array([0.2] * 90 + [2.0] * 10), np.arange(100) >= 90
    assert smoothed(waits, cut_short, fit_curve(waits, cut_short)).quantile(0.95) >= 2


def test_a_tail_is_recovered_from_waits_that_hedging_cut_short():
    dice = np.random.default_rng(0)
    waits, cuts = dice.lognormal(0, 0.8, 2000), 1 + dice.lognormal(0, 0.8, 2000)
    seen, cut_short = np.minimum(waits, cuts), cuts < waits
    estimate = smoothed(seen, cut_short, fit_curve(seen, cut_short))
    assert estimate.quantile(0.95) == pytest.approx(np.quantile(waits, 0.95), rel=0.1)


def test_where_rescues_decide_the_percentile_the_quote_does_not_forecast_the_hang():
    dice, line = Random(0), 'budget = { ttft_p95 = "500ms" }'
    targets = {name: Simulated(lambda _: 60 if dice.random() < 0.15 else 0.1) for name in "ab"}
    records = run(targets, line, calls=200)
    [quote] = advised(records, line).quotes
    assert quote.predicted_ms == pytest.approx(1000 * ttft(records, 0.95), rel=0.15)
    assert max(point.ms for point in quote.frontier) <= quote.predicted_ms


def test_a_verdict_on_first_tokens_says_so_if_the_clients_wait_for_whole_answers():
    line = 'budget = { ttft_p95 = "500ms" }'
    records = run({name: Simulated(0.1) for name in "ab"}, line, calls=50)
    assert "total_p95" not in advised(records, line).quotes[0].verdict
    for record in records:
        record.stream = False
    assert "do not stream" in advised(records, line).quotes[0].verdict


def test_reasoning_is_named_as_what_would_move_a_budget():
    lines = 'targets = ["box/m"]\nbudget = { ttft_p95 = "500ms" }'
    calls = [call(attempt(first_visible_ms=800), ttft_ms=800) for _ in range(30)]
    for record in calls:
        record.phases = {"first_token": 100, "first_visible": 700, "generation": 100}
    report = on_box(lines, support=calls)
    alert = price_line(parse_config(f"{BOX}[routes.support]\n{lines}"), "support", "ttft_p95", calls)
    for text in report.quotes[0].levers[0], report.routes[0].message, alert:
        assert '`output.reasoning_effort = "low"`' in text and "700ms" in text
    # The route's effort is only a default, and these requests named their own.
    overridden = on_box(f'{lines}\noutput.reasoning_effort = "low"', support=calls)
    assert "in the requests themselves" in overridden.quotes[0].levers[0]


@pytest.mark.parametrize("limit", range(495, 506))
def test_a_budget_is_never_held_at_more_than_its_limit(limit):
    calls = [call(ttft_ms=limit - 0.1) for _ in range(5)]
    [quote] = on_box(f'targets = ["box/m"]\nbudget = {{ ttft_p95 = "{limit}ms" }}', support=calls).quotes
    assert quote.held and quote.observed_ms <= limit


def test_a_ceiling_that_is_used_up_is_not_also_said_to_be_enough():
    seen = {"calls": 500, "held": False, "missed": 0.07, "observed_ms": 560, "at_least": False}
    price = {"reachable": True, "extra_cost": 0.2, "predicted_ms": 500, "spent": 0.2, "recommended": 0.5}
    quote = Quote(route="r", objective="ttft_p95", budget_ms=500, max_extra_cost=0.2, **seen, **price)
    text = remedy_of(quote, SimpleNamespace(has_fixed_race=False, troubles={}, short_of_quota=[]))
    assert "set `max_extra_cost = 0.5`" in text and "20%" not in text and "500ms" not in text
