"""Clients that leave out `/v1`, and Azure's, with a key that is not an admin's."""

import anthropic
import openai
import pytest

from tests.support.gateway import ask
from tests.support.keys import make_key


@pytest.fixture
async def keyed(simulated, gateway):
    sim = await simulated(reply="Hi")
    gw = await gateway(sim.toml("sim") + '[routes.prod]\ntargets = ["sim/m"]')
    return gw, sim, (await make_key(gw, "team"))["authorization"].removeprefix("Bearer ")


def azure(gw, key, **options):
    return openai.AsyncAzureOpenAI(azure_endpoint=gw.url, api_key=key, api_version="2024-10-21", **options)


@pytest.mark.parametrize("style", ["no v1", "azure", "azure v1"])
async def test_openais_clients(keyed, style):
    gw, sim, key = keyed
    base_url = gw.url + ("/openai/v1" if style == "azure v1" else "")
    async with (
        azure(gw, key) if style == "azure" else openai.AsyncOpenAI(base_url=base_url, api_key=key) as client
    ):
        for model in ("prod", "sim/m"):
            assert (await client.chat.completions.create(**ask(model))).choices[0].message.content == "Hi"
        stream = await client.chat.completions.create(**ask("prod"), stream=True)
        assert "".join([chunk.choices[0].delta.content or "" async for chunk in stream]) == "Hi"
        assert (await client.responses.create(model="prod", input="Hello")).output_text == "Hi"
        assert (await client.embeddings.create(model="sim/e", input="a")).data[0].embedding
        assert (await client.models.list()).data[0].id == (await client.models.retrieve("prod")).id
        assert (await client.batches.list()).data == []
    assert not any(key in str(call.headers) for call in sim.received)


async def test_the_deployment_in_the_url_is_the_model(keyed):
    gw, sim, key = keyed
    async with azure(gw, key, azure_deployment="sim/other") as client:
        await client.chat.completions.create(**ask("prod"))
    path = "/openai/deployments/prod/chat/completions"
    await gw.chat({"messages": ask("")["messages"]}, path=path, headers={"api-key": key})
    assert [call.model for call in sim.received] == ["other", "m"]


async def test_anthropics_client_for_azure(keyed):
    gw, _, key = keyed
    async with anthropic.AsyncAnthropicFoundry(base_url=f"{gw.url}/anthropic", api_key=key) as client:
        assert (await client.messages.create(**ask("prod"), max_tokens=9)).content[0].text == "Hi"


async def test_the_other_paths_need_a_key_and_open_no_admin_page(keyed):
    gw, _, key = keyed
    refusal = await gw.chat(ask("prod", max_tokens=9), path="/messages", headers={"api-key": "wrong"})
    assert refusal.status == 401 and (await refusal.json())["type"] == "error"
    assert "www-authenticate" not in refusal.headers and "x-headstart-target" not in refusal.headers
    statuses = [
        (await gw.http.get(path, headers={"api-key": key})).status for path in ("/metrics", "/openai/metrics")
    ]
    assert statuses == [403, 404]


async def test_anthropics_client_with_the_base_url_of_openais(keyed):
    gw, _, key = keyed
    async with anthropic.AsyncAnthropic(base_url=f"{gw.url}/v1", api_key=key) as client:
        assert (await client.messages.create(**ask("prod"), max_tokens=9)).content[0].text == "Hi"
        assert (await client.messages.count_tokens(**ask("prod"))).input_tokens
        assert (await client.models.retrieve("prod")).id == "prod"


async def test_a_wrong_base_url_is_named_as_the_cause(keyed):
    gw, _, key = keyed

    async def reply(method, path):
        response = await gw.http.request(method, path, headers={"api-key": key})
        return response.status, "base URL" in await response.text()

    for path in (
        "/v1",
        "/v1//chat/completions",
        "/v1/chat/completions/chat/completions",
        "/v1/messages/v1/messages",
        "/v1/openai/deployments/prod/embeddings",
        "/api/v1/chat/completions",
        "/v1beta/openai/responses",
    ):
        assert await reply("POST", path) == (404, True), path
    assert await reply("POST", "/v1/images/generations") == (404, False)
    assert await reply("GET", "/v1/messages") == (405, False)
    assert await reply("GET", "/api/keys/models") == (403, False)  # an admin's path, whatever it ends in
