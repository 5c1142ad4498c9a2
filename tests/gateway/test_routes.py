"""What a reload keeps, and routes that bear a target's name."""

import pytest

from headstart.config.load import load_config
from headstart.testing import Fault, Model
from tests.support.gateway import ask, write_config

UNRELATED = '[routes.other]\ntargets = ["sim/z"]\n'
RACED = """[routes.r]
targets = ["sim/slow", "sim/b"]
pick = "in-order"
race = { head_start = "1ms", max_extra = 0.5 }
"""


async def reload(gw, folder, toml):
    await gw.core.reload(load_config(write_config(folder, toml)))


@pytest.mark.parametrize("change", [UNRELATED, "max_tokens = 50\n"])
async def test_a_reload_keeps_hedge_credit(simulated, gateway, tmp_path, change):
    provider = await simulated({"slow": Model(ttft=0.2), "b": Model()})
    gw = await gateway(provider.toml("sim") + RACED)
    assert (await gw.chat(ask("r"))).headers["x-headstart-target"] == "sim/slow"  # half a hedge is earned
    await reload(gw, tmp_path, provider.toml("sim") + RACED + change)
    await gw.chat(ask("r"))
    assert [len(call["attempts"]) for call in await gw.calls()] == [2, 1]


async def test_a_reload_keeps_prefix_affinity(simulated, gateway, tmp_path):
    provider = await simulated()
    toml = provider.toml("sim") + '[routes.r]\ntargets = ["sim/a", "sim/b"]\n'
    gw = await gateway(toml)
    await gw.chat(ask("r", "A long prompt. " * 500))
    await reload(gw, tmp_path, toml + UNRELATED)
    await gw.chat(ask("r", "A long prompt. " * 500))
    assert "of the prefix warm" in (await gw.calls())[0]["routing"]["reason"]


async def test_a_reload_keeps_the_hot_cache_until_its_own_settings_change(simulated, gateway, tmp_path):
    provider = await simulated()
    toml = provider.toml("sim") + '[routes.r]\ntargets = ["sim/a"]\ncache = { ttl = "1h" }\n'
    gw = await gateway(toml)
    await gw.core.dispatcher.routes.handler("r").purges.purge(None)  # an old purge must not be applied again
    await gw.chat(ask("r"))
    key = (await gw.calls())[0]["caching"]["entry"]
    await reload(gw, tmp_path, toml + UNRELATED)
    await gw.chat(ask("r", "Another question"))
    assert gw.core.dispatcher.routes.handler("r").exact.in_memory(key)
    await reload(gw, tmp_path, toml.replace("1h", "2h"))
    assert not gw.core.dispatcher.routes.handler("r").exact.in_memory(key)


async def named_for_its_second_target(simulated, gateway):
    a, b = await simulated(script=[Fault()]), await simulated()
    limit = "[providers.b.models.m]\nmax_output = 100\n"
    route = '[routes."b/m"]\ntargets = ["a/m", "b/m"]\npick = "in-order"\n'
    return a, b, await gateway(a.toml("a", api="responses") + b.toml("b", api="responses") + limit + route)


async def test_a_route_named_for_a_target_continues_a_response_where_it_is_stored(simulated, gateway):
    a, b, gw = await named_for_its_second_target(simulated, gateway)
    stored = await (await gw.chat({"model": "b/m", "input": "Hi"}, path="/v1/responses")).json()
    body = {"model": "b/m", "input": "And?", "previous_response_id": stored["id"]}
    await gw.chat(body, path="/v1/responses")
    assert (len(a.received), len(b.received)) == (1, 2)


async def test_a_route_named_for_a_target_keeps_to_its_output_limit(simulated, gateway):
    _, b, gw = await named_for_its_second_target(simulated, gateway)
    await gw.chat({"model": "b/m", "input": "Hi", "max_output_tokens": 500}, path="/v1/responses")
    assert b.received[0].body["max_output_tokens"] == 100


async def test_an_old_model_name_is_pointed_to_its_route_and_works_as_an_alias(simulated, gateway, tmp_path):
    toml = (await simulated()).toml("sim") + UNRELATED + '[routes.r]\ntargets = ["sim/openai/oss"]\n'
    gw = await gateway(toml)

    async def refusal(model):
        response = await gw.chat(ask(model))
        assert response.status == 404
        return (await response.json())["error"]["message"]

    for model in ("openai/oss", "oss", "groq/oss"):
        said = await refusal(model)
        assert "route 'r'" in said and f'aliases = ["{model}"]' in said
        assert ("_API_KEY" in said) == (model == "groq/oss")
    assert "aliases" not in await refusal("openai/ss")
    await reload(gw, tmp_path, toml + 'aliases = ["openai/oss"]')
    assert (await gw.chat(ask("openai/oss"))).status == 200


async def test_a_percentage_for_a_share_is_logged_at_start_and_at_reload(gateway, tmp_path, caplog):
    toml = '[routes.r]\ntargets = ["local"]\nbudget.ttft_p95 = "1s"\nbudget.max_extra_cost = '
    gw = await gateway(toml + "20")
    for share in ("3", "5"):
        await reload(gw, tmp_path, toml + share)
    assert [line for line in caplog.messages if "max_extra_cost" in line] == [
        "routes.r.budget.max_extra_cost = 20 allows 2,000% more spend; for 20%, write 0.2",
        "routes.r.budget.max_extra_cost = 5 allows 500% more spend; for 5%, write 0.05",
    ]
