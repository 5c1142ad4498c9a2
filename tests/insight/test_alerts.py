import asyncio
import random
import time

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from headstart.config.load import parse_config
from headstart.config.route import Budget, Route
from headstart.insight.alerts import burn
from headstart.insight.alerts.alerter import Alerter
from headstart.insight.reports.report import make_report
from headstart.insight.reports.tables import print_report
from headstart.ledger.rollup import roll_up
from tests.ledger.records import BOX, attempt, call, refused, write

ROUTE = '[routes."<!here>"]\ntargets = ["box/m"]\nbudget = { ttft_p95 = "1s" }'


def story(minutes, budget=None, calls_a_minute=20):
    """When alerts fire and resolve, given the share of slow calls in each minute."""
    budget, dice = budget or Budget(ttft_p95=1), random.Random(0)
    rollups, firing, told = [], set(), []
    for minute, share in enumerate(minutes):
        slow = [dice.random() < share for _ in range(calls_a_minute)]
        calls = [
            call(
                attempt(tokens_per_second=5 if each else 50), time=60 * minute, ttft_ms=3000 if each else 200
            )
            for each in slow
        ]
        rollups += roll_up(calls, {"support": Route(targets=("box/m",), budget=budget)})
        for alert in burn.changes("support", budget, rollups, firing, 60 * minute + 59, min_calls=20):
            firing ^= {alert.objective}
            told.append((minute, alert.firing))
    return told


def test_an_outage_fires_within_minutes_and_resolves_once():
    (fired, first), (resolved, second) = story([0.01] * 60 + [1] * 10 + [0.01] * 60)
    assert (first, second) == (True, False)
    assert 60 <= fired <= 63 and 70 < resolved <= 101


def test_a_slow_burn_fires_once():
    assert [firing for _, firing in story([0.01] * 20 + [0.16] * 100)] == [True]


def test_a_route_within_budget_and_a_brief_blip_stay_quiet():
    assert story([0.03] * 90 + [1] + [0.03] * 20) == []


def test_too_few_calls_fire_nothing():
    assert story([1] * 19, calls_a_minute=1) == []
    assert story([1] * 20, calls_a_minute=1) == [(19, True)]


def test_a_medians_objective_can_fire_too():
    assert story([0.4] * 30, Budget(tps_p50=15), calls_a_minute=50) == []
    assert story([0.95] * 30, Budget(tps_p50=15), calls_a_minute=50) == [(0, True)]


def test_an_alert_does_not_resolve_while_every_call_fails():
    def resolved(calls):
        rollups = roll_up(calls, {})
        alerts = burn.changes("support", Budget(ttft_p95=1), rollups, {"ttft_p95"}, 60, 20)
        return [each.text for each in alerts if not each.firing]

    failures = [refused(time=0) for _ in range(50)]
    assert resolved(failures) == resolved([*failures, call(time=0)]) == []
    assert resolved([]) == ["had no calls to judge in the 30 min to 01 Jan 00:01 UTC"]


async def test_quick_failures_fire_an_alert_of_their_own_and_mark_the_report(ledgers, caplog, capsys):
    ledger, config = await ledgers(ROUTE), parse_config(f"{ROUTE}\n{BOX}")
    alerter, failures = Alerter(config, ledger.database), [refused(route="<!here>") for _ in range(40)]
    for each in failures:
        each.attempts[0].status, each.attempts[0].cause = 503, "overload"
    await write(ledger, [call(route="<!here>", ago=1) for _ in range(20)] + failures)
    for _ in range(2):
        await alerter.review()
    [line] = caplog.messages
    assert line.startswith("FIRING: errors of route <!here> are over budget: 40 of 60 calls failed")
    assert "box/m is failing (server error, status 503)" in line

    print_report(make_report(ledger.history, config, time.time() - 600, ["route"]), "10m")
    printed = capsys.readouterr().out
    assert "FAILING" in printed and "held" not in printed and "66.7% of the calls" in printed

    await write(ledger, [call(route="<!here>", ago=-3600) for _ in range(30)])
    await alerter.review(time.time() + 3600)
    assert await alerter.firing() == []


@pytest.fixture
async def webhook():
    async def receive(request):
        if server.refusals:
            return web.Response(status=server.refusals.pop())
        server.messages.append(await request.json())
        return web.Response(text="ok")

    app = web.Application()
    app.router.add_post("/secret", receive)
    async with TestServer(app) as server:
        server.messages, server.refusals = [], []
        yield server


async def test_a_webhook_hears_once_through_its_own_outage_and_a_restart(ledgers, webhook, caplog):
    ledger = await ledgers(ROUTE)
    config = parse_config(f'alerts.webhook = "{webhook.make_url("/secret")}"\n{ROUTE}\n{BOX}')
    webhook.refusals = [503]
    await write(ledger, [call(route="<!here>", ttft_ms=3000) for _ in range(30)])
    for _ in range(3):
        await Alerter(config, ledger.database).review()
    [fired] = webhook.messages
    assert fired["text"].startswith("FIRING: ttft_p95 of route &lt;!here&gt; is over budget: 30 of 30 calls")
    assert "It is out of reach: the best at any price is 3" in fired["text"] and "\n" not in fired["text"]

    await write(ledger, [call(route="<!here>", ago=-3600) for _ in range(30)])
    for _ in range(2):
        await Alerter(config, ledger.database).review(time.time() + 3600)
    assert [message["status"] for message in webhook.messages] == ["firing", "resolved"]
    ours = "".join(each.getMessage() for each in caplog.records if each.name.startswith("headstart"))
    assert (ours.count("FIRING"), ours.count("RESOLVED"), ours.count("secret")) == (1, 1, 0)


async def test_a_message_is_plain_text_to_slack_and_is_not_repeated_once_refused(ledgers, webhook):
    ledger = await ledgers(ROUTE)
    alerter = Alerter(
        parse_config(f'alerts.webhook = "{webhook.make_url("/secret")}"\n{ROUTE}'), ledger.database
    )
    webhook.refusals = [410]
    await write(ledger, [call(route="<!here>", ttft_ms=3000) for _ in range(30)])
    await alerter.review()
    await alerter.review(time.time() + 7 * 3600)
    [message] = webhook.messages
    assert (message["status"], message["mrkdwn"]) == ("resolved", False)
    assert not {"<", ">"} & set(message["text"])


async def test_without_budgets_the_database_is_left_alone_until_one_is_added(ledgers, monkeypatch):
    ledger = await ledgers(ROUTE)
    await write(ledger, [call(route="<!here>", ttft_ms=3000) for _ in range(30)])
    alerter = Alerter(parse_config(""), ledger.database)
    await alerter.review()
    with monkeypatch.context() as patch:
        patch.setattr(ledger.database, "read", lambda work: pytest.fail("it read the database"))
        await alerter.review()
    alerter.configure(parse_config(ROUTE))
    await alerter.review()
    assert len(await alerter.firing()) == 1


async def test_two_workers_raise_one_alert_which_goes_with_its_budget(ledgers):
    workers = [await ledgers(ROUTE), await ledgers(ROUTE)]
    await write(workers[0], [call(route="<!here>", ttft_ms=3000) for _ in range(30)])
    await asyncio.gather(*(Alerter(parse_config(ROUTE), each.database).review() for each in workers))
    assert [len(each) for each in workers[0].history.alerts(since=0)] == [1, 1]
    await Alerter(parse_config(""), workers[1].database).review()
    assert [len(each) for each in workers[0].history.alerts(since=0)] == [0, 2]
