"""The controller, in virtual time: what it holds, what it buys, and what it leaves unspent."""

import asyncio
from collections import Counter
from dataclasses import replace
from random import Random

import pytest

from benchmarks.routing.world import Simulated, World, extra, first_choice, peak_share, rescues, ttft, virtual
from headstart.core.state import LeverState
from headstart.routing.budget import controller
from headstart.testing import lognormal
from tests.support.calls import FlatPrices, make_services

GAPS = [0.1] * 300


def tailed(usual, slow=0.0, share=0.0, seed=0, **more):
    random = Random(seed)
    return Simulated(
        lambda _: (slow if random.random() < share else usual) * random.lognormvariate(0, 0.1), **more
    )


def pair(share=0.12, **more):
    return {"a": tailed(0.1, 1.5, share, **more), "b": tailed(0.12, 1.5, share, seed=1, **more)}


def budget(ceiling, limit='ttft_p95 = "500ms"', more=""):
    return f"budget = {{ {limit}, max_extra_cost = {ceiling}{more} }}\n"


def missed(records, seconds=0.5):
    return sum(record.ttft_ms > 1000 * seconds for record in records) / len(records)


def with_priority(target, ttft):
    target.tiers, target.settings = {"priority": ttft}, {"tiers": {"priority": 2.0}}
    return target


def priced(**prices):
    return make_services(
        prices=FlatPrices({f"sim/{name}": n for name, n in prices.items()}, {"priority": 2.0})
    )


def length_of(request):
    return len(request.body["messages"][0]["content"])


@pytest.mark.parametrize("targets", [pair, lambda: {"a": tailed(0.1, 1.5, 0.12)}])
@virtual
async def test_time_and_money_alone_keep_the_budget_from_a_cold_start(targets):
    records = await World(targets(), budget(0.3)).arriving(GAPS)
    assert missed(records) <= 0.05
    assert extra(records) < 0.2


@virtual
async def test_a_busy_new_route_sees_the_tail_before_its_first_slow_call_has_ended():
    world = World({"a": tailed(0.1, 1.8, 0.25)}, budget(1))
    records = await world.arriving([0.02] * 90)  # the last arrives as the first slow one ends
    assert all(", then " in record.routing.plan for record in records[45:])


@virtual
async def test_nothing_is_spent_while_the_budget_holds_unaided():
    targets = {"a": with_priority(tailed(0.1), 0.01), "b": tailed(0.12, seed=1)}
    records = await World(targets, budget(1), priced()).arriving(GAPS)
    assert extra(records) == 0
    assert not any(record.routing.bought_tier or record.routing.extra_cost for record in records)


@virtual
async def test_a_third_attempt_starts_where_two_are_not_enough():
    targets = {name: tailed(0.08, 1.5, 0.3, seed) for seed, name in enumerate("abc")}
    records = (await World(targets, budget(0.7)).arriving(GAPS))[50:]
    assert missed(records) <= 0.05  # any two would miss 9%
    assert max(len(record.attempts) for record in records) == 3


@pytest.mark.parametrize("stream", [True, False])
@virtual
async def test_a_total_time_budget_is_kept_too(stream):
    world = World(pair(tokens=50), budget(0.3, 'total_p95 = "1s"'))
    records = await world.arriving(GAPS, stream=stream)
    assert sum(record.total_ms > 1000 for record in records) <= 15


@virtual
async def test_the_cheapest_target_that_keeps_the_budget_goes_first():
    targets = {"dear": tailed(0.1), "cheap": tailed(0.3), "cheapest": tailed(0.9)}
    records = await World(targets, budget(0.2), priced(dear=9, cheap=3, cheapest=1)).arriving(GAPS)
    assert first_choice(records[30:], "cheap") > 0.95


@virtual
async def test_a_target_that_crawls_does_not_go_first_for_being_cheap():
    targets = {"cheap": tailed(0.1, tokens=9, speed=5), "dear": tailed(0.2, tokens=9)}
    world = World(targets, budget(0.2, more=", tps_p50 = 15"), priced(dear=9, cheap=1))
    assert first_choice((await world.in_turn(100))[10:], "dear") > 0.9


@virtual
async def test_a_tier_is_bought_only_for_the_calls_that_need_it():
    target = with_priority(
        Simulated(lambda r: 0.1 + length_of(r) / 10_000), lambda r: 0.05 + length_of(r) / 40_000
    )
    prompts = [str(n).ljust(8000 if n % 5 == 4 else 400) for n in range(300)]
    records = (await World({"a": target}, budget(1), priced(a=1)).arriving(GAPS, prompts))[50:]
    long = [record for record in records if record.serving.usage.input_tokens > 1000]
    assert missed(records) <= 0.05
    assert all(record in long for record in records if record.routing.bought_tier)
    assert all(len(record.attempts) == 1 for record in long)  # first, since a hedge would cost more


@virtual
async def test_a_tier_is_the_hedge_where_only_the_tail_needs_it():
    target = with_priority(tailed(0.35, 1.5, 0.15), 0.05)
    records = (await World({"a": target}, budget(0.6), priced()).arriving(GAPS))[50:]
    assert missed(records) <= 0.05
    assert {(a.role, a.tier) for record in records for a in record.attempts if a.tier} == {
        ("hedge", "priority")
    }


@pytest.mark.parametrize("seed", range(3))
@virtual
async def test_the_ceiling_is_money_and_holds_after_every_call(seed):
    random, spent, base = Random(seed), 0.0, 0.0
    world = World(pair(0.3, tokens=20), budget(0.1), services := priced(a=1, b=1))
    for number in range(300):
        record = await world.call(str(number).ljust(random.choice([40, 40, 8000])))
        spent += sum(services.prices.cost(each.target, each.usage) for each in record.attempts)
        base += services.prices.cost(record.serving.target, record.serving.usage)
        assert spent <= 1.1 * base
    assert spent > 1.005 * base


@pytest.mark.parametrize("seed", range(3))
@virtual
async def test_only_a_rescue_from_a_hang_passes_the_ceiling(seed):
    random = Random(seed)
    targets = {name: Simulated(lambda _: random.choices([0.1, 0.9, 60], [78, 14, 8])[0]) for name in "abc"}
    records = await World(targets, budget(0.1)).arriving(GAPS)
    assert 0 < peak_share(records, with_rescues=False) <= 0.1 < peak_share(records, with_rescues=True)
    rescued = [record for record in records if rescues(record)]
    assert all(record.routing.rescued and rescues(record)[0].started_ms > 1800 for record in rescued)


@virtual
async def test_a_young_p99_budget_holds_and_spends_little_on_a_hopeless_target():
    random, records = Random(0), []
    for _ in range(3):
        targets = {"a": Simulated(lambda _: 0.1 * random.lognormvariate(0, 0.8)), "slow": tailed(1.0)}
        records += await World(targets, budget(0.3, 'ttft_p99 = "500ms"')).arriving([0.5] * 2500)
        assert missed(records[-2500:]) <= 0.01
    assert first_choice(records, "slow") < 0.01
    # 2.2% of waits pass the limit. A hedge saves enough of them if it starts by 390 ms, as on 4.4% of calls.
    assert extra(records) < 2.2 * 0.044


@virtual
async def test_a_route_that_holds_unaided_plans_seldom_until_a_call_misses(monkeypatch):
    world = World({"a": (a := tailed(0.1)), "b": tailed(0.2, seed=1)}, budget(0.3))
    await world.arriving([0.01] * 2000)
    priced_at, buy = [], controller.buy
    monkeypatch.setattr(controller, "buy", lambda *args: priced_at.append(1) or buy(*args))
    await world.arriving([0.01] * 500)
    assert len(priced_at) < 25  # two calls each time
    a.ttft = tailed(0.1, 1.5, 0.2).ttft
    assert missed((await world.arriving([0.1] * 350))[150:]) <= 0.05


@virtual
async def test_money_goes_first_to_the_short_prompts_whose_hedges_are_cheap():
    prompts = [str(n).ljust(8000 if n % 4 == 0 else 40) for n in range(600)]
    records = await World(pair(), budget(0.02), priced(a=1, b=1)).arriving([0.1] * 600, prompts)
    assert extra(records[1::4]) > 0.08
    assert extra(records[::4]) < 0.03


@virtual
async def test_workers_reloads_and_restarts_add_up_to_no_more_than_the_ceiling():
    records, services = [], make_services(state=LeverState().of("route"))
    for run in range(6):
        # Odd runs are reloads, and even ones restarts or other workers that share the store.
        services = replace(
            services, state=(services.state.reloaded() if run % 2 else LeverState()).of("route")
        )
        records += await World(pair(0.2), budget(0.1), services).in_turn(45)
        assert extra(records) <= 0.1
    assert extra(records) > 0.03


@virtual
async def test_out_of_reach_nothing_is_spent_that_would_not_shorten_the_tail():
    world = World({"a": tailed(0.4), "b": tailed(0.42, seed=1)}, budget(0.5, 'ttft_p95 = "350ms"'))
    assert extra((await world.arriving(GAPS))[50:]) < 0.02


@virtual
async def test_out_of_reach_a_heavy_tail_is_still_cut():
    targets = {"a": tailed(0.6, 1.8, 0.15), "b": tailed(0.6, 1.8, 0.15, seed=1)}
    records = (await World(targets, budget(0.3)).arriving(GAPS))[100:]
    assert ttft(records, 0.95) < 1.45


@virtual
async def test_out_of_reach_the_first_target_is_the_one_with_the_shorter_tail():
    targets = {"erratic": tailed(1.5, 0.1, 0.4), "steady": tailed(0.7)}
    assert first_choice((await World(targets, budget(0.05)).arriving(GAPS))[100:], "steady") > 0.9


@virtual
async def test_hedges_that_are_always_as_slow_as_the_call_are_given_up():
    def wait(request):
        return 1.5 if int(request.body["messages"][0]["content"]) % 6 == 5 else 0.1

    world = World({"a": Simulated(wait), "b": Simulated(wait)}, budget(0.5))
    assert extra((await world.arriving([0.1] * 800, map(str, range(800))))[500:]) < 0.05


@virtual
async def test_cache_hits_count_toward_the_budget():
    world, records = World(pair(0.1), budget(0.3)), []
    for _ in range(300):
        world.services.cache_hits.count += 4
        records.append(await world.call())
    assert extra(records) < 0.01  # 10% of a fifth of the calls miss


@pytest.mark.parametrize(("ceiling", "share"), [(0.3, 0.2), (0, 0.2), (0.3, 0.03)])
@virtual
async def test_a_fallback_starts_early_for_no_more_than_its_share(ceiling, share):
    settings = budget(ceiling, more=f", max_fallback_share = {share}")
    records = await World({"a": tailed(0.35, 1.5, 0.12)}, settings, fallbacks={"f": tailed(0.05)}).arriving(
        GAPS
    )
    answered = [record for record in records if record.model == "f"]
    assert len(answered) <= share * len(records)
    assert all(record.routing.early_fallback and record.ttft_ms <= 500 for record in answered)
    assert missed(records[50:]) <= 0.05 or share < 0.07


@virtual
async def test_a_fallback_is_left_alone_while_the_targets_can_keep_the_budget():
    world = World(pair(), budget(0.4, more=", max_fallback_share = 0.5"), fallbacks={"f": tailed(0.01)})
    assert not any(each.model == "f" for record in await world.arriving(GAPS) for each in record.attempts)


@virtual
async def test_a_call_with_its_own_deadline_buys_what_the_others_do_not():
    world = World({"a": with_priority(tailed(0.3), 0.05)}, budget(0.2, 'ttft_p95 = "2s"'), priced())
    await world.in_turn(20)
    urgent = await world.in_turn(10, options={"ttft": 0.15})
    assert urgent[0].routing.ttft_budget_ms == 150
    assert urgent[0].ttft_ms < 150
    assert Counter(record.routing.bought_tier for record in urgent)["priority"] <= 0.2 * 30
    assert (await world.call()).routing.bought_tier is None


@virtual
async def test_the_record_says_what_was_planned_spent_and_saved():
    targets = pair()
    world = World(targets, budget(0.3) + 'pick = "in-order"')
    records = await world.in_turn(200)
    saved = [record for record in records[50:] if record.serving.role == "hedge" and record.ttft_ms < 500]
    note = saved[-1].routing
    assert note.plan.startswith("sim/a, then sim/")
    assert (note.base_cost, note.extra_cost, note.cost_unit) == (1, len(saved[-1].attempts) - 1, "attempts")
    assert note.saved_chance > 0.5
    assert note.saved_ms > 200


@virtual
async def test_a_hedge_that_never_starts_makes_no_task():
    world, seen = World(pair(0), budget(0.3) + 'race = { head_start = "1s" }'), []
    call = asyncio.create_task(world.call())
    await asyncio.sleep(0.05)
    seen += asyncio.all_tasks()
    assert (await call).routing.hedge_due_ms == 1000
    assert len(seen) == 2


@virtual
async def test_a_free_target_is_not_raced_just_for_being_free():
    world = World({"free": tailed(0.2, 0.8, 0.01), "paid": tailed(0.2)}, budget(0.2), priced(free=0, paid=1))
    records = (await world.in_turn(300))[100:]
    assert first_choice(records, "free") > 0.95
    assert extra(records) < 0.02


@virtual
async def test_calls_that_overlap_do_not_each_plan_again_as_they_end(monkeypatch):
    made, menu = [], controller.Menu
    monkeypatch.setattr(controller, "Menu", lambda *arguments: made.append(1) or menu(*arguments))
    world = World({"a": tailed(2.0), "b": tailed(2.0, seed=1)}, budget(0.2, 'ttft_p95 = "5s"'))
    await world.arriving([0.1] * 100)
    made.clear()
    await world.arriving([0.005] * 300)
    assert 0 < len(made) < 60


@virtual
async def test_a_quicker_target_that_the_budget_passes_over_is_checked_now_and_then():
    targets = {"dear": tailed(0.1, 1.5, 0.03), "cheap": tailed(0.2, 1.5, 0.07, seed=1)}
    records = await World(targets, budget(0.5), priced(dear=1.5, cheap=1)).arriving([0.1] * 1200)
    assert 0.005 < first_choice(records[450:], "dear") < 0.05


@pytest.mark.parametrize("spread", [0.05, 0.2, 0.4])
@virtual
async def test_on_a_slow_day_hedges_that_cost_next_to_nothing_do_not_double_the_load(spread):
    random, usual = Random(1), 0.15
    a, b = (
        Simulated(lambda _: usual * random.lognormvariate(0, spread), tokens=200, speed=1000) for _ in "ab"
    )
    world = World({"a": a, "b": b}, budget(0.2), priced(a=1, b=1))
    await world.arriving([0.1] * 100)
    usual *= 10
    assert extra(await world.arriving([0.1] * 300)) < 0.5


@virtual
async def test_after_a_slow_day_a_budget_that_needs_many_cheap_hedges_is_kept_again():
    def target(median, p95):
        wait = lognormal(median, p95=p95)
        return Simulated(lambda request: slowdown * wait(request, random), tokens=200, speed=1000)

    random, slowdown = Random(3), 1
    world = World({"a": target(0.2, 1.2), "b": target(0.22, 1.3)}, budget(0.1), priced(a=1, b=1))
    await world.arriving([0.5] * 200)
    slowdown = 10
    await world.arriving([0.5] * 100)
    slowdown = 1
    assert missed(await world.arriving([0.5] * 600)) < 0.05


@pytest.mark.parametrize(("in_full", "reasoning"), [("a", 0), ("b", 0), ("ab", 0), ("ab", 2000)])
@virtual
async def test_the_ceiling_holds_where_a_cancelled_attempt_is_billed_in_full(in_full, reasoning):
    targets = pair(0.3, tokens=200, speed=1000, reasoning_tokens=reasoning)
    services, spent, base = priced(a=1, b=1), 0, 0
    for name in in_full:
        targets[name].settings = {"bills_cancelled": True}
    records = await World(targets, budget(0.1), services).in_turn(300)
    for record in records:
        whole = record.serving.usage
        billed = [whole if each.model in in_full else each.usage for each in record.attempts]
        assert [each.usage.output_tokens for each in record.attempts] == [u.output_tokens for u in billed]
        if not record.routing.rescued:
            spent += sum(services.prices.cost("sim/a", usage) for usage in billed)
            base += services.prices.cost("sim/a", whole)
            assert spent <= 1.1 * base + 1e-9
    lost = [each.model for record in records for each in record.attempts if each.outcome == "lost"]
    assert len(lost) > 20 and set(lost) & set(in_full)


@pytest.mark.parametrize("seed", [20, 30])
@virtual
async def test_the_debt_for_rescues_does_not_starve_the_hedges_that_would_spare_them(seed):
    targets = {"a": tailed(0.15, 3, 0.15, seed), "b": tailed(0.15, 3, 0.15, seed + 1)}
    records = await World(targets, budget(0.2)).arriving([0.1] * 600)
    assert missed(records) <= 0.05


@pytest.mark.parametrize("seed", range(3))
@virtual
async def test_a_cheap_target_that_is_near_the_limit_and_never_late_is_trusted(seed):
    targets = {"dear": tailed(0.1), "cheap": tailed(0.35, seed=seed)}
    world = World(targets, budget(0.2), priced(dear=10, cheap=1))
    records = await world.arriving([0.1] * 200, [str(n).ljust(400) for n in range(200)])
    assert first_choice(records[10:], "cheap") > 0.95


@virtual
async def test_targets_that_are_near_the_limit_and_never_late_are_not_hedged():
    assert extra(await World({"a": Simulated(0.4), "b": Simulated(0.4)}, budget(0.5)).in_turn(60)) == 0


@virtual
async def test_of_targets_that_start_in_time_an_unstreamed_call_goes_to_the_first_to_finish():
    targets = {"prompt": tailed(0.02, tokens=20, speed=30), "quick": tailed(0.1, tokens=20, speed=5000)}
    records = await World(targets, budget(0.3, 'ttft_p95 = "300ms"')).in_turn(40, stream=False)
    assert first_choice(records[5:], "quick") > 0.9


@virtual
async def test_out_of_reach_a_tier_is_not_bought_for_some_while_the_tail_stays_as_it_is():
    records = await World({"a": with_priority(tailed(0.8), 0.1)}, budget(0.5), priced(a=1)).arriving(GAPS)
    assert sum(bool(record.routing.bought_tier) for record in records) < 0.05 * len(records)


@virtual
async def test_calls_that_a_fallback_answers_count_toward_what_the_ceiling_is_a_share_of():
    world = World({"a": Simulated(600)}, budget(0.2), priced(a=1, f=1), fallbacks={"f": Simulated()})
    notes = [record.routing for record in await world.in_turn(100)]
    assert all(note.base_cost for note in notes)
    assert sum(note.extra_cost for note in notes) < 0.1 * sum(note.base_cost for note in notes)
