"""Failover by cause, retries and quotas, in virtual time."""

import asyncio
import itertools
import logging
import math
from collections import Counter, deque
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from random import Random

import pytest
from pytest import approx

from benchmarks.routing.world import Simulated, extra, first_choice, virtual
from benchmarks.routing.world import World as RouteWorld
from headstart.core.errors import BrokenAnswer
from headstart.core.handler import peek
from headstart.providers.causes import classify
from headstart.routing.quota import NO_ROOM_FOR_HEDGE, Quota, QuotaLimit
from headstart.routing.send_rate import SendRate
from headstart.routing.stats.registry import StatsRegistry
from headstart.testing import Fault, Model, lognormal
from headstart.wire.response.errors import read_error
from tests.support.calls import FlatPrices, make_request, make_services, make_target
from tests.support.gateway import ask

IN_ORDER = 'pick = "in-order"\n'
SPENT = "You have reached your specified API usage limits"


class World(RouteWorld):
    def _backend(self, *args):
        backend = super()._backend(*args)
        quota = self.registry.of(backend.target.name).quota
        return replace(backend, handler=QuotaLimit(backend.handler, backend.target, quota))


def refusal(status, message="No.", retry_after=None):
    headers = [] if retry_after is None else [("retry-after", str(retry_after))]
    return classify(read_error("chat", status, headers, message.encode()))


def failing(*errors):
    """A target that raises each of these in turn, and then answers."""
    left = list(errors)

    def ttft(request):
        if left:
            raise left.pop(0)
        return 0.1

    return Simulated(ttft)


def tried(records):
    return Counter(attempt.model for record in records for attempt in record.attempts)


@pytest.mark.parametrize("settings", ["", IN_ORDER, 'race = { head_start = "300ms" }'])
@pytest.mark.parametrize(
    "error", [(400, SPENT), (401,), (400, "model_decommissioned"), (429, "tokens per day")]
)
@virtual
async def test_a_lasting_fault_takes_a_target_out_until_a_trial_succeeds(settings, error, caplog):
    caplog.set_level(logging.INFO)
    world = World({"a": (a := Simulated(0.01, error=refusal(*error))), "b": Simulated()}, settings)
    records = await world.in_turn(40)
    assert all(record.model == "b" for record in records)
    assert tried(records)["a"] == 1
    assert (await world.registry.health.report())["sim/a"].lasting

    a.error = None
    await asyncio.sleep(61)
    assert first_choice(await world.in_turn(200), "a") > 0.5
    assert await world.registry.health.report() == {}
    out, back = caplog.messages
    assert out.startswith("sim/a is out of service") and back == "sim/a is back in service"


@virtual
async def test_a_target_that_is_out_is_still_the_last_resort():
    world = World({"a": failing(refusal(401)), "b": (b := Simulated())}, IN_ORDER)
    await world.call()
    b.error = refusal(500)
    assert [(a.model, a.role) for a in (await world.call()).attempts] == [("b", "primary"), ("a", "fallback")]


@virtual
async def test_workers_share_an_outage_and_its_end_but_a_restart_tries_again():
    services, targets = make_services(), {"a": Simulated(error=refusal(401)), "b": Simulated()}
    one, other = (World(targets, IN_ORDER, services, StatsRegistry(services)) for _ in range(2))
    await one.call()
    health = (await other.registry.health.report())["sim/a"]
    assert (health.state, health.reason, health.status) == ("bad_account", "bad key", 401)
    assert tried([await other.call()]) == {"b": 1}

    targets["a"].error = None
    restarted = World(targets, IN_ORDER, services, StatsRegistry(services))
    await restarted.registry.health.refresh()
    assert (await restarted.call()).model == "a"
    assert await one.registry.health.report() == {}
    assert (await one.call()).model == "a"


@virtual
async def test_refusals_of_single_requests_are_logged_once_and_do_not_count_against_a_target(caplog):
    caplog.set_level(logging.INFO)
    world = World({"a": Simulated(error=refusal(400, "bad: SECRET PROMPT")), "b": Simulated()}, IN_ORDER)
    assert tried(await world.in_turn(30)) == {"a": 30, "b": 30}
    assert caplog.messages == ["an attempt at sim/a failed: invalid request (malformed, status 400)"]
    assert await world.registry.health.report() == {}


@virtual
async def test_a_policy_block_is_final():
    world = World(
        {"a": Simulated(error=refusal(403, "bio_policy")), "b": Simulated()}, IN_ORDER + "retries = 2"
    )
    record = await world.call()
    assert (record.status, [attempt.cause for attempt in record.attempts]) == (403, ["policy"])


USEFUL_FIRST = [
    (500, "Context size has been exceeded"),
    (429, "wait"),
    (400, "bad"),
    (503, "down"),
    (404, "gone"),
    (401, "key"),
]


@pytest.mark.parametrize("errors", list(itertools.permutations(USEFUL_FIRST, 2)))
@virtual
async def test_the_client_gets_the_most_useful_error(errors):
    targets = {name: Simulated(error=refusal(*error)) for name, error in zip("ab", errors, strict=True)}
    record, best = await World(targets, IN_ORDER).call(stream=False), min(errors, key=USEFUL_FIRST.index)
    assert (record.status, record.error) == (400 if best is USEFUL_FIRST[0] else best[0], best[1])


@pytest.mark.parametrize("stream", [True, False])
@virtual
async def test_retries_back_off_with_jitter(stream):
    world = World({"a": Simulated(0, error=refusal(503))}, "retries = 3")
    first, second = [[a.started_ms for a in r.attempts] for r in await world.in_turn(2, stream=stream)]
    pauses = [later - earlier for earlier, later in itertools.pairwise(first)]
    assert len(pauses) == 3 and first != second
    assert all(125 * 2**n <= pause <= 250 * 2**n for n, pause in enumerate(pauses))


@virtual
async def test_a_retry_waits_for_the_soonest_retry_after_and_skips_what_cannot_pass():
    targets = {
        "a": failing(refusal(429, retry_after=9)),
        "b": failing(refusal(429, retry_after=2)),
        "c": failing(refusal(400)),
    }
    record = await World(targets, IN_ORDER + "retries = 1").call()
    assert [(a.model, a.role) for a in record.attempts[3:]] == [("b", "retry")]
    assert 2000 <= record.attempts[3].started_ms <= 2125


@virtual
async def test_a_retry_that_would_miss_the_deadline_is_not_waited_for():
    world = World({"a": failing(refusal(429, retry_after=30))}, 'retries = 2\ntimeouts.total = "5s"')
    record = await world.call()
    assert (record.status, record.total_ms) == (429, 0)


@virtual
async def test_a_request_with_side_effects_is_retried_only_if_it_was_turned_away():
    for error, outcome in [(BrokenAnswer("cut"), "error"), (refusal(429), "ok")]:
        world = World({"a": failing(error)}, "retries = 2")
        request = world.request()
        request.call.raceable = False
        assert (await world.send(request)).outcome == outcome


@virtual
async def test_the_retry_budget_bounds_futile_retries_and_spares_useful_ones():
    world = World({"a": Simulated(0.01, error=refusal(500))}, "retries = 3")
    assert 1.1 < tried(await world.arriving([0.01] * 1000))["a"] / 1000 < 1.3

    turns = itertools.cycle([refusal(500), None])

    def every_other(request):
        if error := next(turns):
            raise error
        return 0.01

    assert all(
        record.outcome == "ok"
        for record in await World({"a": Simulated(every_other)}, "retries = 1").in_turn(300)
    )


@virtual
async def test_weights_share_the_load_whatever_the_speed():
    weights = {"a": (0.3, 3), "b": (0.1, 1), "c": (0.05, 0)}
    world = World({name: Simulated(ttft, settings={"weight": w}) for name, (ttft, w) in weights.items()})
    assert tried(await world.in_turn(400)) == {"a": approx(300, abs=2), "b": approx(100, abs=2)}


@virtual
async def test_weights_hold_in_a_burst_that_slows_every_target():
    targets = {"a": Simulated(0.01, settings={"weight": 3}), "b": Simulated(0.01)}
    world = World(targets)
    await world.in_turn(40)
    targets["a"].ttft = targets["b"].ttft = 0.5
    assert first_choice(await world.arriving([0.002] * 200), "a") == approx(0.75, abs=0.01)


@virtual
async def test_a_cached_prompt_is_not_moved_just_to_share_the_load():
    world = World({name: Simulated(cached=2000, settings={"rpm": 10_000}) for name in "ab"})
    await world.in_turn(20)
    assert max(tried(await world.in_turn(100, prompt="A long system prompt. " * 400)).values()) > 85


@virtual
async def test_equal_deployments_share_by_their_limits_and_a_slow_one_only_takes_the_overflow():
    limits = {"a": (0.1, 200), "b": (0.1, 100), "slow": (1.0, 1000)}
    world = World({name: Simulated(ttft, settings={"rpm": rpm}) for name, (ttft, rpm) in limits.items()})
    calm = tried(await world.arriving([0.5] * 300))
    assert calm["a"] == approx(2 * calm["b"], rel=0.1) and calm["slow"] < 20
    await asyncio.sleep(61)
    assert tried(await world.arriving([0.1] * 500)) == {"a": 200, "b": 100, "slow": 200}


@virtual
async def test_when_all_are_full_calls_queue_in_order_until_their_deadline():
    targets = {name: Simulated(settings={"rpm": 2}) for name in "ab"}
    records = await World(targets, 'timeouts.total = "100s"').arriving([0.01] * 10)
    assert [round(record.total_ms / 1000, -1) for record in records] == [0] * 4 + [60] * 4 + [100] * 2
    assert [record.status for record in records[8:]] == [429, 429]
    assert sum(tried(records).values()) == 8
    assert records[4].phases["queue"] == approx(60_500, abs=200)


@virtual
async def test_the_queue_is_bounded():
    records = await World({"a": Simulated(settings={"rpm": 1, "max_queue": 2})}).arriving([0.01] * 5)
    assert [(record.outcome, record.total_ms) for record in records[3:]] == [("error", 0)] * 2
    assert all(record.outcome == "ok" for record in records[:3])


@virtual
async def test_tpm_counts_what_a_call_really_used():
    thrifty = await World({"a": Simulated(tokens=10, settings={"tpm": 1000})}).in_turn(30)
    wordy = await World({"a": Simulated(tokens=400, speed=1e4, settings={"tpm": 1000})}).in_turn(3)
    assert max(record.total_ms for record in thrifty) < 1000
    assert [record.total_ms > 50_000 for record in wordy] == [False, False, True]


@dataclass
class Metered:
    """A provider that allows `limit` calls in each ten seconds, and says so in its vendor's headers."""

    headers: dict
    limit: int = 20
    window: int = -1
    used: int = 0

    @asynccontextmanager
    async def __call__(self, request, attempt):
        window, past = divmod(request.call.clock(), 10)
        self.used, self.window = self.used + 1 if window == self.window else 1, window
        if self.used > self.limit:
            raise refusal(429)
        figures = {"limit": self.limit, "left": self.limit - self.used, "reset": 10 - past}
        async with Simulated()(request, attempt) as answer:
            answer = await peek(answer)
            answer.held[0].headers = [(name, value.format(**figures)) for name, value in self.headers.items()]
            yield answer


def headers(name, reset):
    values = {"limit": "{limit}", "remaining": "{left}", "reset": reset}
    return {name.format(figure): value for figure, value in values.items() if value}


@pytest.mark.parametrize(
    "vendor",
    [
        headers("x-ratelimit-{}-requests", "{reset:.3f}s"),
        headers("x-ratelimit-{}-requests", "{reset}"),
        headers("anthropic-ratelimit-requests-{}", "unreadable"),
        headers("x-ratelimit-{}-req-minute", None),
    ],
)
@virtual
async def test_traffic_moves_and_then_queues_before_any_429(vendor):
    records = await World({"a": Metered(vendor), "b": Metered(vendor)}, IN_ORDER).arriving([0.05] * 100)
    assert [[attempt.outcome for attempt in record.attempts] for record in records] == [["ok"]] * 100
    assert [record.model for record in records[:40]] == ["a"] * 20 + ["b"] * 20


@virtual
async def test_headers_that_promise_no_room_in_time_are_put_to_the_test():
    world = World({"a": Metered({"x-ratelimit-remaining-tokens": "0", "x-ratelimit-reset-tokens": "6h0m0s"})})
    assert [(record.outcome, round(record.total_ms)) for record in await world.in_turn(2)] == [
        ("ok", 100)
    ] * 2


@pytest.mark.parametrize("settings", ["", IN_ORDER, "race = {}"])
@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize(
    ("error", "seconds"), [((429, "No.", 1), 2), ((429, "No.", 5), 5), ((400, SPENT), 2)]
)
@virtual
async def test_a_target_that_is_held_back_still_rescues_a_hung_call(error, seconds, stream, settings):
    targets = {"a": failing(refusal(*error)), "b": (b := Simulated())}
    world = World(targets, settings + '\nbudget = { ttft_p95 = "500ms" }')
    await world.call()
    b.ttft = 500
    record = await world.call(stream=stream)
    assert (record.model, record.routing.rescued) == ("a", True)
    assert record.total_ms / 1000 == approx(seconds, abs=0.1)


@pytest.mark.parametrize(("ttft", "outcome"), [(1, "error"), (9, "ok")])
@virtual
async def test_no_retry_waits_past_the_calls_own_limit_for_a_first_token(ttft, outcome):
    world = World({"a": failing(refusal(429, retry_after=5))}, "retries = 2")
    record = await world.call(options={"ttft": ttft})
    assert record.outcome == outcome
    assert record.total_ms < 1000 * ttft


async def test_a_route_may_name_its_targets_without_their_providers(simulated, gateway):
    provider = await simulated({"a": Model(script=[None, Fault(status=500)]), "b": Model()})
    levers = 'budget = { ttft_p95 = "30s", max_extra_cost = 0.2 }\nresume = true\nprepare = {}\ncache = {}'
    route = f'[routes.r]\ntargets = ["a"]\nfallbacks = ["b"]\n{levers}'
    gw = await gateway(provider.toml("sim") + "models = { a = {}, b = {} }\n" + route)
    replies = [await gw.chat(ask("r", f"Question {number}", stream=True)) for number in range(2)]
    assert [reply.headers["x-headstart-target"] for reply in replies] == ["sim/a", "sim/b"]


def rate_limited(limit, random, **settings):
    """A target with a slow tail, which refuses calls past its limit for a minute and sends no headers."""
    taken, wait = deque(), lognormal(0.3, p95=0.9)

    def ttft(request):
        while taken and taken[0] < request.call.clock() - 60:
            taken.popleft()
        if len(taken) >= limit:
            raise refusal(429, retry_after=2)
        taken.append(request.call.clock())
        return wait(request, random)

    return Simulated(ttft, tokens=300, speed=1000, settings=settings)


@pytest.mark.parametrize(
    ("limit", "written", "learning"), [(100, {"rpm": 100}, 0), (1000, {"tpm": 45_000}, 0), (100, {}, 200)]
)
@virtual
async def test_hedges_leave_the_rate_limit_to_calls(limit, written, learning, caplog):
    random, services = Random(0), make_services(prices=FlatPrices({"sim/a": 1, "sim/b": 1}))
    targets = {name: rate_limited(limit, random, **written) for name in "ab"}
    world = World(targets, 'budget = { ttft_p95 = "500ms", max_extra_cost = 2 }', services)
    records = (await world.arriving([0.5] * 500, itertools.repeat("four " * 200)))[learning:]
    assert all(record.outcome == "ok" and record.ttft_ms < 5000 for record in records)
    assert extra(records) > 0.05 and caplog.text.count("hedges at sim/a are held back") == 1


@virtual
async def test_hedges_leave_half_of_a_reported_limit_that_renews_all_at_once():
    vendor = headers("x-ratelimit-{}-requests", "{reset}")
    world = World({"a": Metered(vendor), "b": Metered(vendor)}, 'race = { head_start = "10ms" }')
    records = await world.arriving([0.4] * 250)  # 25 in each window, where the two allow 40
    assert all(record.outcome == "ok" and record.ttft_ms < 500 for record in records)
    assert extra(records) > 0.2


@virtual
async def test_an_answer_that_was_under_way_does_not_end_a_rate_limit(caplog):
    caplog.set_level(logging.INFO)
    waits = iter([1.0, None])

    def ttft(request):
        if (wait := next(waits)) is None:
            raise refusal(429, retry_after=30)
        return wait

    await World({"a": Simulated(ttft), "b": Simulated()}, IN_ORDER).arriving([0, 0.1])
    assert "sim/a is out of service" in caplog.text and "back in service" not in caplog.text


def held_back(records):
    return sum(NO_ROOM_FOR_HEDGE in record.passed_over.values() for record in records)


HEDGED_AT_B = IN_ORDER + 'race = { head_start = "50ms" }'


@virtual
async def test_hedges_return_minutes_after_a_burst_of_429s():
    world = World({"a": Simulated(0.5), "b": failing(*[refusal(429)] * 3)}, HEDGED_AT_B)
    records = await world.arriving([3] * 150)
    assert held_back(records[:100]) and not held_back(records[120:])


def test_a_limit_whose_429s_come_back_is_believed_for_longer():
    rate, now = SendRate(), 0.0
    for believed in (300, 2400, 14_400, 14_400):
        for _ in range(3):
            rate.refused(now)
        assert rate.learned_rpm(now + believed) < rate.learned_rpm(now + believed + 1) == math.inf
        now += believed + 30


@virtual
async def test_stray_429s_on_a_busy_route_show_no_limit():
    random = Random(0)

    def ttft(request):
        if random.random() < 0.04:
            raise refusal(429)
        return 0.3

    world = World({"a": Simulated(0.5), "b": (b := Simulated(0.3))}, HEDGED_AT_B)
    await world.arriving([0.05] * 150)
    b.ttft = ttft
    assert not held_back(await world.arriving([0.05] * 500))


@virtual
async def test_hedges_leave_the_rest_of_a_minute_that_a_burst_has_nearly_used():
    world = World({"a": Simulated(0.5), "b": Simulated(settings={"rpm": 20})}, HEDGED_AT_B)
    backend, request = world._backend("b", Simulated(settings={"rpm": 20}), False), world.request()
    for _ in range(17):
        world.registry.of("sim/b").quota.take(backend.target.settings, request, request.call.clock())
    assert held_back(await world.arriving([40]))


@pytest.mark.parametrize("written", [{}, {"tpm": 1000}])
@pytest.mark.parametrize(("words", "admitted"), [(10, True), (750, False)])
def test_a_hedges_own_prompt_must_fit_in_what_is_spare(written, words, admitted):
    target, quota = make_target("sim/a", **written), Quota()
    request = make_request({"model": "a", "messages": [{"role": "user", "content": "four " * words}]})
    reported = [("x-ratelimit-limit-tokens", "1000"), ("x-ratelimit-remaining-tokens", "1000")]
    if not written:
        quota.read(quota.take(target.settings, request, 0), reported, 0)
    assert quota.admits_hedge(target, request, 0) == admitted


@virtual
async def test_an_unstreamed_loser_that_is_billed_in_full_counts_as_one_answer():
    targets = {name: Simulated(tokens=5, settings={"bills_cancelled": True}) for name in "ab"}
    world = World(targets, IN_ORDER)
    await world.in_turn(60, stream=False)
    targets["a"].ttft = 100
    lost, won = (await world.call(stream=False)).attempts
    assert (lost.outcome, lost.streamed) == ("lost", False)
    assert lost.usage.output_tokens == won.usage.output_tokens == 5
