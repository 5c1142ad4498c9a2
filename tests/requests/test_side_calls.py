"""Token counts and embeddings, through the official SDKs."""

import json

import anthropic
import numpy as np
import openai
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from headstart.bench.simulated import Fault
from tests.requests.sending import TOOL, user

KEY = "sk-the-providers-own-key"


def counter(gw):
    return anthropic.AsyncAnthropic(base_url=gw.url, api_key="mine", max_retries=0).messages.count_tokens


def embedder(gw):
    return openai.AsyncOpenAI(base_url=f"{gw.url}/v1", api_key="mine", max_retries=0).embeddings.create


@pytest.fixture
async def canned(gateway):
    """A gateway whose provider `box` gives every request the same reply."""
    reply = {}

    async def answer(request):
        reply["asked"] = await request.json()
        return web.Response(status=reply["status"], text=reply["body"], content_type="application/json")

    app = web.Application()
    app.router.add_post("/{path:.*}", answer)
    async with TestServer(app) as server:
        toml = (
            f'[providers.box]\napi = "messages"\nbase_url = "{server.make_url("/v1")}"\napi_key_env = "KEY"\n'
        )
        yield await gateway(toml, environ={"KEY": KEY}), reply


async def test_tokens_are_counted_by_the_provider_that_can(gateway, simulated):
    provider = await simulated()
    route = '[providers.claude.models.m]\nwindow = 10\n[routes.r]\ntargets = ["other/m", "claude/m"]\n'
    gw = await gateway(provider.toml("other") + provider.toml("claude", api="messages") + route)
    counted = await counter(gw)(model="r", messages=[user("word " * 80)])
    [asked] = provider.received
    assert (asked.api, asked.model, counted.input_tokens) == ("count_tokens", "m", asked.input_tokens)
    assert "mine" not in asked.headers.values()


async def test_tokens_are_estimated_otherwise(gateway, simulated):
    provider = await simulated()
    count = counter(await gateway(provider.toml()))
    plain = await count(model="sim/m", messages=[user("word " * 400)])
    more = await count(model="sim/m", messages=[user("word " * 400)], tools=[TOOL["messages"]], system="Hi")
    assert 400 <= plain.input_tokens < more.input_tokens < 600 and not provider.received
    with pytest.raises(anthropic.NotFoundError):
        await count(model="nobody", messages=[user()])


async def test_a_server_without_counting_gets_an_estimate_but_its_other_errors_stand(canned):
    gw, reply = canned
    reply.update(status=404, body="Not Found")
    assert (await counter(gw)(model="box/m", messages=[user()])).input_tokens > 0
    reply.update(status=401, body=json.dumps({"type": "error", "error": {"message": f"bad key {KEY}"}}))
    with pytest.raises(anthropic.AuthenticationError, match=r"bad key \[redacted\]"):
        await counter(gw)(model="box/m", messages=[user()])


async def test_recorded_embeddings_are_relayed_intact_and_recorded(canned, shared):
    gw, reply = canned
    recorded = [json.loads(path.read_text()) for path in sorted(shared.glob("recordings/*/embeddings_*"))]
    for exchange in recorded:
        reply.update(exchange)
        response = await gw.chat(exchange["request"] | {"model": "box/m"}, path="/v1/embeddings")
        assert (response.status, await response.text()) == (exchange["status"], exchange["body"])
        assert reply["asked"] == exchange["request"] | {"model": "m"}
        call = (await gw.calls())[0]
        tokens = json.loads(exchange["body"]).get("usage", {}).get("prompt_tokens", 0)
        assert (call["id"], call["api"]) == (response.headers["x-headstart-call"], "embeddings")
        assert (call["input_tokens"], call["outcome"]) == (tokens, "ok" if response.ok else "error")
    assert recorded


async def test_a_reply_without_embeddings_is_a_failure(canned):
    gw, reply = canned
    reply.update(status=200, body='{"error": {"message": "busy"}}')
    assert (await gw.chat({"model": "box/m", "input": "Hi"}, path="/v1/embeddings")).status == 502


async def test_embeddings_fail_over_only_to_the_same_model(gateway, simulated):
    down, up = await simulated(faults=[Fault(status=503)]), await simulated()
    gw = await gateway(
        down.toml("down") + up.toml("up") + '[routes.r]\ntargets = ["down/e", "up/other", "up/e"]'
    )
    assert (await embedder(gw)(model="r", input=["Hi"])).data
    [call] = await gw.calls()
    assert [attempt["target"] for attempt in call["attempts"]] == ["down/e", "up/e"]


async def test_a_provider_without_embeddings_is_named(gateway, simulated):
    gw = await gateway((await simulated()).toml("anthropic", api="messages"))
    with pytest.raises(openai.BadRequestError, match="anthropic/m has no embeddings"):
        await embedder(gw)(model="anthropic/m", input="Hi")


async def test_the_local_model_needs_no_key_and_no_name(gateway):
    gw, texts = await gateway(), ["How do I reset my password?", "I forgot my password", "Bananas are yellow"]
    decoded = await embedder(gw)(model="local", input=texts)  # the SDK asks for base64
    vectors = np.array([item.embedding for item in decoded.data])
    assert vectors[0] @ vectors[1] > 0.6 > 0.2 > vectors[0] @ vectors[2]
    plain = await (await gw.chat({"input": texts[0]}, path="/v1/embeddings")).json()
    assert plain["data"][0]["embedding"] == pytest.approx(vectors[0]) and plain["usage"]["prompt_tokens"]

    for fields, cause in [
        ({"input": [[1, 2]]}, "token ids"),
        ({"input": ["Hi", None]}, "must be a string"),
        ({"input": []}, "required"),
        ({"input": ["Hi"] * 3000}, "limit is 2048"),
        ({"input": "Hi", "dimensions": 64}, "384"),
        ({"input": "Hi", "encoding_format": "hex"}, "base64"),
    ]:
        response = await gw.chat(fields, path="/v1/embeddings")
        assert response.status == 400 and cause in await response.text()
