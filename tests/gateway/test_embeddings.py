"""Embeddings on a route: they fail over, retry, share quotas and keep a budget as chat calls do."""

import asyncio
import logging
from collections import Counter

import pytest

from headstart.prompt.tokens import Estimate
from headstart.testing import Fault
from tests.support.gateway import ask
from tests.support.keys import make_key


@pytest.fixture
def route(gateway, simulated):
    """A gateway whose route `r` has `a/e` and `b/e`, with these settings, and `a` behaving as is said."""

    async def start(settings="", **a):
        providers = [(await simulated(**a)).toml("a"), (await simulated()).toml("b")]
        return await gateway("".join(providers) + f'[routes.r]\ntargets = ["a/e", "b/e"]\n{settings}')

    return start


async def embed(gw, times=1, text="Hi"):
    """The targets that each call tried."""
    for number in range(times):
        response = await gw.chat({"model": "r", "input": [f"{number} {text}"]}, path="/v1/embeddings")
        assert response.status == 200, await response.text()
    return [[each["target"] for each in call["attempts"]] for call in reversed(await gw.calls(times))]


async def test_only_hosts_of_the_same_model_are_used(gateway, simulated):
    down, up = await simulated(faults=[Fault(status=503)]), await simulated()
    gw = await gateway(
        f'{down.toml("down")}{up.toml("up")}models.prod = {{ base_model = "down/e" }}\n'
        '[routes.r]\ntargets = ["down/e", "up/other"]\nfallbacks = ["up/prod"]'
    )
    assert await embed(gw) == [["down/e", "up/prod"]]


async def test_a_local_target_is_not_taken_for_a_host_of_the_same_name(gateway, simulated):
    down = await simulated(faults=[Fault(status=503)])
    gw = await gateway(down.toml("a") + '[routes.r]\ntargets = ["a/default"]\nfallbacks = ["local"]')
    assert (await gw.chat({"model": "r", "input": "Hi"}, path="/v1/embeddings")).status == 503
    [call] = await gw.calls()
    assert [each["target"] for each in call["attempts"]] == ["a/default"]


async def test_a_target_with_a_bad_key_is_logged_once_and_left_alone(route, caplog):
    gw = await route('pick = "in-order"', faults=[Fault(status=401)])
    assert await embed(gw, 3) == [["a/e", "b/e"], ["b/e"], ["b/e"]]
    [line] = [each.getMessage() for each in caplog.records if each.levelno == logging.WARNING]
    assert line.startswith("a/e (embeddings) is out of service") and "401" in line
    async with gw.http.get("/api/status") as response:
        health = (await response.json())["health"]
    assert {name: each["reason"] for name, each in health.items()} == {"a/e": "bad key, for embeddings"}


async def test_a_model_that_refuses_embeddings_stays_in_service_for_chat(route):
    gw = await route('pick = "in-order"', script=[Fault(status=401)])
    await embed(gw)
    assert (await gw.chat(ask("r"))).headers["x-headstart-target"] == "a/e"


async def test_a_transient_failure_is_retried(gateway, simulated):
    flaky = await simulated(script=[Fault(status=503)])
    gw = await gateway(flaky.toml("a") + '[routes.r]\ntargets = ["a/e"]\nretries = 1')
    assert await embed(gw) == [["a/e", "a/e"]]


@pytest.mark.parametrize(("setting", "calls"), [("rpm = 2", 2), ("tpm = 2500", 2), ("weight = 3", 6)])
async def test_quotas_and_weights_share_the_calls(route, setting, calls):
    pick = "fastest" if "weight" in setting else "in-order"
    gw = await route(f'pick = "{pick}"\n[providers.a.models.e]\n{setting}')
    tried = await embed(gw, 8, "four " * 800)
    assert Counter(target for [target] in tried) == {"a/e": calls, "b/e": 8 - calls}


async def test_a_hung_target_is_rescued_and_its_attempt_is_counted(route):
    gw = await route('pick = "in-order"\nbudget = { ttft_p95 = "50ms" }', ttft=600)
    assert await embed(gw, text="four " * 800) == [["a/e", "b/e"]]
    [call] = await gw.calls()
    assert [(each["outcome"], each["usage"]["input_tokens"] > 800) for each in call["attempts"]] == [
        ("lost", True),
        ("ok", True),
    ]


async def test_an_attempt_that_times_out_is_counted(route):
    gw = await route('pick = "in-order"\nrace = false\ntimeouts.total = "50ms"', ttft=600)
    assert (await gw.chat({"model": "r", "input": [7] * 800}, path="/v1/embeddings")).status == 504
    [call] = await gw.calls()
    assert call["attempts"][0]["usage"]["input_tokens"] >= 800


async def test_a_key_reserves_nothing_for_the_routes_other_models(gateway, simulated):
    gw = await gateway(
        (await simulated()).toml("a") + "models.e.prices = { input = 1, output = 0 }\n"
        'models.m.prices = { input = 1e6, output = 0 }\n[routes.r]\ntargets = ["a/e", "a/m"]'
    )
    key = await make_key(gw, "app", spend_limit=0.5)
    assert (await gw.chat({"model": "r", "input": "Hello"}, path="/v1/embeddings", headers=key)).status == 200


async def test_a_budget_buys_no_tier(gateway, simulated):
    gw = await gateway(
        (await simulated(ttft=0.02)).toml("a") + "models.e.tiers = { priority = 2 }\n"
        '[routes.r]\ntargets = ["a/e"]\nbudget = { ttft_p95 = "5ms", max_extra_cost = 5 }'
    )
    assert max(map(len, await embed(gw, 12))) > 1
    assert {each.get("tier") for call in await gw.calls() for each in call["attempts"]} == {None}


@pytest.mark.parametrize(
    "given",
    [
        {"input": [7] * 1000},
        {"input": [[123456] * 500] * 2},
        {"input": ["word" * 500] * 2},
        {"input": [{"text": "word" * 1000}, {"image": "A" * 90_000}]},
        {"messages": [{"role": "user", "content": "word" * 1000}]},
    ],
)
async def test_every_form_of_input_is_measured(gateway, given):
    dispatcher = (await gateway()).core.dispatcher
    request = dispatcher.request("chat", {"model": "local", **given}, purpose="", embeds=True)
    assert Estimate(request).likely == pytest.approx(1000, rel=0.02)


async def test_no_output_is_held_against_a_targets_tpm(route):
    gw = await route('pick = "in-order"\n[providers.a.models.e]\ntpm = 200')
    assert await embed(gw, 3) == [["a/e"]] * 3


async def test_calls_at_once_cannot_pass_a_keys_spend_limit(gateway, simulated):
    gw = await gateway(
        (await simulated(ttft=0.05)).toml("a") + "models.e.prices = { input = 100, output = 0 }"
    )
    key, body = await make_key(gw, "app", spend_limit=0.5), {"model": "a/e", "input": "four " * 800}
    responses = await asyncio.gather(*(gw.chat(body, path="/v1/embeddings", headers=key) for _ in range(12)))
    await gw.stop()
    assert {response.status for response in responses} == {200, 429}
    assert 0.2 < gw.core.keys.named("app").spent <= 0.5


async def test_the_texts_are_not_stored(route):
    gw = await route("[server]\nstore_text = true")
    await embed(gw, text="a private document")
    [call] = await gw.calls()
    async with gw.http.get(f"/api/calls/{call['id']}") as response:
        assert response.ok and "private" not in await response.text()
