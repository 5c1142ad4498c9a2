"""Failed calls and failing targets come before any figure of the calls that were answered."""

import pytest

from headstart.config.load import parse_config
from headstart.core.events import Usage
from headstart.insight.advice.advisor import make_advice, price_line
from headstart.insight.hangs import HangLog
from headstart.ledger.summary import summarize
from headstart.routing.quota import NO_ROOM_FOR_HEDGE
from tests.ledger.records import BOX, attempt, call, lost

BUDGET = 'budget = { ttft_p95 = "500ms", max_extra_cost = 0.2 }'


def config(lines=BUDGET):
    return parse_config(f'{BOX}[routes.support]\ntargets = ["box/m", "box/n"]\n{lines}')


def advised(calls, lines=BUDGET):
    return make_advice(config(lines), {"support": calls})


def error(target, status, cause):
    nothing = {"first_token_ms": None, "headers_ms": status and 2, "duration_ms": 2, "usage": Usage()}
    return attempt(target, outcome="error", status=status, cause=cause, error="a secret", **nothing)


def failed(status, *attempts):
    record = call(*attempts, outcome="error", status=status, ttft_ms=None, total_ms=4)
    record.attempts = list(attempts)
    return record


def answered(*before, ms=100, **fields):
    return call(*before, attempt("box/n", first_token_ms=ms), ttft_ms=ms, **fields)


def overtaken(time, waited=450):
    """box/m is cancelled when a hedge answers, 150 ms after it began."""
    hedge = attempt("box/n", role="hedge", started_ms=waited - 150, first_token_ms=150)
    return call(lost("box/m", duration_ms=waited), hedge, time=time, ttft_ms=waited)


@pytest.mark.parametrize(
    ("record", "counts"),
    [
        (failed(429, error("box/m", 429, "quota")), True),
        (failed(429, error("box/m", None, "quota")), True),  # the target's slots here were full
        (failed(400, error("box/m", 400, "account")), True),  # out of credit
        (failed(502, error("box/m", None, "overload")), True),
        (failed(500), True),
        (failed(429), False),  # the caller's key is over its limit
        (failed(400), False),
        (failed(400, error("box/m", 503, "overload"), error("box/n", 400, "malformed")), False),
    ],
)
def test_a_clients_own_mistake_is_no_failure(record, counts):
    [quote] = advised([answered() for _ in range(30)] + [record] * 30).quotes
    assert summarize([record]).failures == counts
    assert (quote.failed, quote.easy) == (0.5 * counts, not counts)


def test_a_verdict_opens_with_the_failed_calls_and_their_causes():
    outage = failed(429, error("box/m", 429, "quota"), error("box/n", 401, "account"))
    calls = [answered() for _ in range(30)] + [outage] * 60
    report = advised(calls)
    [quote] = report.quotes

    assert quote.verdict.startswith(
        "60 of 90 calls failed (67%), at box/m (rate limited, status 429) "
        "and at box/n (a bad key or account, status 401)."
    )
    assert quote.held and "cheaper" not in quote.verdict
    assert report.routes[0].message.startswith("Mend")
    assert [finding.kind for finding in advised(calls, "").findings][:2] == ["failed_calls", "failing_target"]
    alert = price_line(config(), "support", "errors", calls)
    assert "box/m is failing (rate limited" in alert and "secret" not in alert
    assert advised([outage] * 5).quotes[0].verdict.startswith("5 of 5 calls failed")
    assert "The latest 25 were answered" in advised(calls + [answered()] * 25).quotes[0].verdict


def test_a_target_that_refuses_connections_is_failing_and_not_untried():
    calls = [answered(*[error("box/m", None, "overload")] * (n % 10 == 0), ms=700) for n in range(40)]
    [quote] = advised(calls).quotes
    assert quote.untried == [] and "box/m is failing (unreachable). Mend that first" in quote.verdict


def test_one_bad_key_is_told_while_it_lasts_and_afterwards_but_one_server_error_is_not():
    def told(status, cause, *after):
        calls = [answered(error("box/m", status, cause)), *(answered() for _ in range(29)), *after]
        return "".join(each.message for each in advised(calls).findings if each.kind == "failing_target")

    assert told(401, "account").startswith("box/m is failing (a bad key or account, status 401)")
    assert told(401, "account", call()).startswith("box/m gave no answer during 30 of 31 calls")
    assert told(500, "overload") == ""


def test_a_hang_that_hedges_cut_short_is_logged_once_and_comes_before_spending(caplog):
    calls = [call(time=0)] + [overtaken(second, 600) for second in range(30)]
    HangLog().observe(calls)
    [line] = caplog.messages
    assert line.startswith("box/m may be hanging")
    assert "box/m may be hanging" in advised(calls).quotes[0].verdict.partition("Mend that first")[0]


def test_a_rate_limit_that_holds_hedges_back_comes_before_spending():
    calls = [answered(ms=900 if n % 5 == 0 else 100 + n) for n in range(100)]
    line = 'budget = { ttft_p95 = "500ms", max_extra_cost = 0.01 }'
    assert "budget" in [each.lever for each in advised(calls, line).advice]
    for late in calls[::5]:
        late.passed_over = {"box/m": NO_ROOM_FOR_HEDGE}
    report = advised(calls, line)
    assert "held back by the rate limit of box/m. Raise that limit first" in report.quotes[0].verdict
    assert "budget" not in [each.lever for each in report.advice]


def test_losing_races_is_not_hanging(caplog):
    usually_slower = [call(attempt(first_token_ms=800), time=0), *map(overtaken, range(100))]
    brief_spell = [overtaken(n / 100) for n in range(100)]
    late_hedges = [answered(lost("box/m", duration_ms=30), time=second) for second in range(100)]
    for calls in usually_slower, brief_spell, late_hedges:
        HangLog().observe(calls)
    assert caplog.messages == []


def test_a_target_that_usually_takes_seconds_hangs_only_after_ten_such_waits(caplog):
    hangs = HangLog()
    hangs.observe([call(attempt(first_token_ms=4000), time=0), *(overtaken(n, 6000) for n in range(2))])
    hangs.observe([overtaken(2 + n / 100, 3000) for n in range(20)])
    assert not caplog.messages
    hangs.observe([overtaken(3, 6000) for _ in range(5)])
    assert "box/m may be hanging" in caplog.text
