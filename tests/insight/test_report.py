import json
import random
import time

import numpy as np
import pytest

from headstart.cli.report import report
from headstart.core.errors import UserError
from headstart.core.events import Usage
from headstart.core.notes import CacheNote, CapNote, PrefixNote
from headstart.insight.reports.breakdown import breakdown
from tests.ledger.records import attempt, call, hung, lost, write
from tests.support.gateway import ask, headstart, write_config

ROUTE = '[routes.support]\ntargets = ["box/m"]\nbudget = "chat"'


@pytest.fixture
def printed(ledgers, tmp_path, capsys):
    async def run(calls, **options):
        ledger = await ledgers(ROUTE)
        await write(ledger, calls)
        await ledger.tidy()
        report(config=write_config(tmp_path, ROUTE), **options)
        output = capsys.readouterr().out
        return json.loads(output) if options.get("json") else " ".join(output.split())

    return run


async def test_percentiles_are_within_two_percent_of_exact(printed):
    dice = random.Random(0)
    calls = [
        call(
            attempt(tokens_per_second=dice.uniform(5, 300)),
            ago=dice.uniform(0, 40_000),
            ttft_ms=dice.lognormvariate(6, 1),
            total_ms=1000 * dice.paretovariate(1.5),
        )
        for _ in range(3000)
    ]
    [group] = (await printed([*calls, call(background=True, ttft_ms=1e6)], json=True))["groups"]
    assert (group["calls"], group["background_calls"]) == (3000, 1)
    for measure in ("ttft_ms", "tokens_per_second", "total_ms"):
        exact = np.percentile([getattr(each, measure) for each in calls], [50, 95, 99], method="inverted_cdf")
        assert list(group[measure].values()) == pytest.approx(exact, rel=0.02)


@pytest.mark.parametrize("by", ["route", "target", "region", "hour"])
async def test_every_grouping_adds_up_and_shows_losers(printed, by):
    raced = call(lost(region="eu"), attempt(role="hedge", region="us"), route="other", ago=7200)
    plain = call(attempt(region="us"))
    groups = (await printed([raced, plain], by=(by,), json=True))["groups"]
    hours = sorted(time.strftime("%H:00", time.localtime(each.time)) for each in (raced, plain))
    keys = {
        "route": ["other", "support"],
        "target": ["box/m", "box/n"],
        "region": ["eu", "us"],
        "hour": hours,
    }
    assert [group["key"][by] for group in groups] == keys[by]
    totals = [sum(group[name] for group in groups) for name in ("calls", "cost_usd", "loser_cost_usd")]
    assert totals == pytest.approx([2, 0.0124, 0.01])
    assert "~$0.0124 ~$0.0100" in await printed([], by=(by,))


async def test_spend_is_split_by_key_user_tag_and_session(printed):
    calls = [
        call(caller="shop", user="ann", tags=["web", "eu"], session="s1"),
        call(caller="shop", user="bob", tags=["web"], session="s1"),
        call(caller="help"),
    ]
    await printed(calls)
    for by, counts in {
        ("key",): {"help": 1, "shop": 2},
        ("user",): {"": 1, "ann": 1, "bob": 1},
        ("tag",): {"": 1, "eu": 1, "web": 2},
        ("target", "session"): {"box/m ": 1, "box/m s1": 2},
    }.items():
        shown = await printed([], by=by, json=True)
        costs = {" ".join(group["key"].values()): group["cost_usd"] for group in shown["groups"]}
        assert costs == pytest.approx({name: 0.0012 * count for name, count in counts.items()})
        assert shown["overall"]["calls"] == 3
    assert "older ones cannot be grouped" in await printed([], by=("user",), since="90d")


async def test_a_calls_record_has_its_end_user_and_tags(gateway, simulated):
    gw = await gateway((await simulated()).toml("sim"))
    await gw.chat(ask("sim/m", user="ann"), headers={"x-headstart-tags": "web, eu,,web"})
    [record] = await gw.calls()
    assert (record["user"], record["tags"]) == ("ann", ["web", "eu"])


async def test_hung_calls_are_marked_and_a_failover_is_no_loser(printed):
    timed_out = attempt("box/n", outcome="timeout", first_token_ms=None, usage=Usage(1000), estimated=True)
    failover = call(timed_out, attempt(role="fallback"))
    overall = (await printed([failover, hung(5000)], json=True))["overall"]
    assert (overall["loser_cost_usd"], failover.loser_cost_usd) == (0, 0)
    assert overall["failed_cost_usd"] == pytest.approx(0.01)
    assert (await printed([])).count("≥5") == 6  # p95 and p99 of both times, and both objectives


async def test_each_cache_layer_and_the_cap_have_their_figures(printed):
    def hit(status, layer):
        return call(attempts=[], cache=status, caching=CacheNote(layer, saved_ms=2000, saved_usd=0.5))

    hits = [hit("hit", "exact"), hit("hit", "exact"), hit("joined", "join"), hit("similar", "similar")]
    warm = call(
        attempt(usage=Usage(1000, 800), stop="length"), prefix=PrefixNote(saved_ms=300, saved_usd=0.25)
    )
    misses = [warm, call(prefix=PrefixNote(saved_usd=-0.05)), call()]
    for miss in misses:
        miss.cache, miss.cap = "miss", CapNote(limit=100)
    text = await printed([*hits, hit("hit", "precomputed"), *misses])
    for row in ("exact 2 (25.0%) 4s $1.00", "prefix 1 (50.0%) 300ms $0.2000", "support 3 1 (33.3%)"):
        assert row in text
    assert all(f"{layer} 1 (12.5%) 2s $0.5000" in text for layer in ("join", "similar", "precomputed"))


async def test_names_stay_text_and_an_unknown_cost_says_so(printed):
    text = await printed([call(attempt("box/other"), route="[red]:smile:\x1b[2J")])
    assert "[red]:smile:\ufffd[2J 1,000 0 100 unknown" in text


async def test_the_command_reads_while_the_gateway_runs(ledgers, tmp_path):
    await write(await ledgers(ROUTE), [call(ttft_ms=3000)])
    output = headstart(
        "report", "--config", write_config(tmp_path, ROUTE), "--by", "route", "--by", "target"
    ).stdout
    assert "support / box/m" in output and "MISSED" in output


def test_without_calls_it_says_what_to_do_and_makes_no_files(tmp_path, capsys):
    report(config=write_config(tmp_path, ""))
    assert "headstart serve" in capsys.readouterr().out
    assert not (tmp_path / "data").exists()
    with pytest.raises(UserError, match="--since: write a duration"):
        report(since="yesterday")


def test_the_tail_shows_the_phase_that_makes_it_slow():
    calls = [call(app_phases={"search": 2000 if number < 5 else 50}) for number in range(100)]
    phases = breakdown(calls)
    assert phases.first_output.median["app:search"] == pytest.approx(50)
    assert phases.first_output.tail["app:search"] == pytest.approx(2000)
    assert sum(phases.first_output.median.values()) == pytest.approx(150)
    assert sum(phases.whole_answer.tail.values()) == pytest.approx(2900)


@pytest.mark.parametrize("by", ["route", "key"])
async def test_a_recent_range_starts_at_its_very_second(printed, monkeypatch, by):
    now = time.time() // 60 * 60 + 10
    monkeypatch.setattr(time, "time", lambda: now)
    calls = [call(ago=ago) for ago in (0, 10, 11, 25, 25.5, 69, 80)]
    assert (await printed(calls, since="25s", by=(by,), json=True))["overall"]["calls"] == 4


async def test_a_long_user_is_shortened_in_the_tables_only(printed):
    user = f"first{'x' * 190}last"
    tables = await printed([call(user=user)], by=("user",))
    assert f"first{'x' * 27}…{'x' * 27}last 1 " in tables
    assert (await printed([], by=("user",), json=True))["groups"][0]["key"] == {"user": user}
