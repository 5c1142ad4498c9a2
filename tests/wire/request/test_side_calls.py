"""Token counts and embeddings, through the official SDKs."""

import functools
import json

import anthropic
import numpy as np
import openai
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from tests.wire.request.sending import TOOL, user

KEY = "sk-the-providers-own-key"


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


async def test_tokens_are_counted_by_the_provider_that_can(sdks, gateway, simulated):
    provider = await simulated()
    route = '[providers.claude.models.m]\nwindow = 10\n[routes.r]\ntargets = ["other/m", "claude/m"]\n'
    gw = await gateway(provider.toml("other") + provider.toml("claude", api="messages") + route)
    counted = await sdks(gw).anthropic.messages.count_tokens(model="r", messages=[user("word " * 80)])
    [asked] = provider.received
    assert (asked.api, asked.model, counted.input_tokens) == ("count_tokens", "m", asked.input_tokens)
    assert "unused" not in asked.headers.values()


async def test_tokens_are_estimated_otherwise(sdks, gateway, simulated):
    provider = await simulated()
    count = sdks(await gateway(provider.toml())).anthropic.messages.count_tokens
    plain = await count(model="sim/m", messages=[user("word " * 400)])
    more = await count(model="sim/m", messages=[user("word " * 400)], tools=[TOOL["messages"]], system="Hi")
    assert 400 <= plain.input_tokens < more.input_tokens < 600 and not provider.received
    with pytest.raises(anthropic.NotFoundError):
        await count(model="nobody", messages=[user()])


async def test_an_estimate_counts_what_the_model_would_read(sdks, gateway, simulated):
    count = functools.partial(
        sdks(await gateway((await simulated()).toml())).anthropic.messages.count_tokens, model="sim/m"
    )
    words = "word " * 4000
    document = {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": words}}
    form = {"format": {"type": "json_schema", "schema": {"description": words}}}
    signed = {"role": "assistant", "content": [{"type": "thinking", "thinking": "", "signature": words}]}
    by_id = {"type": "image", "source": {"type": "file", "file_id": "f"}}
    assert 4000 <= (await count(messages=[user([document])])).input_tokens < 6000
    assert 4000 <= (await count(messages=[user()], output_config=form)).input_tokens < 6000
    assert (await count(messages=[user(), signed, user()])).input_tokens < 30
    assert (await count(messages=[user([by_id])])).input_tokens > 100


async def test_a_server_without_counting_gets_an_estimate_but_its_other_errors_stand(sdks, canned):
    gw, reply = canned
    reply.update(status=404, body="Not Found")
    assert (await sdks(gw).anthropic.messages.count_tokens(model="box/m", messages=[user()])).input_tokens > 0
    reply.update(status=401, body=json.dumps({"type": "error", "error": {"message": f"bad key {KEY}"}}))
    with pytest.raises(anthropic.AuthenticationError, match=r"bad key \[redacted\]"):
        await sdks(gw).anthropic.messages.count_tokens(model="box/m", messages=[user()])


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


async def test_a_provider_without_embeddings_is_named(sdks, gateway, simulated):
    gw = await gateway((await simulated()).toml("anthropic", api="messages"))
    with pytest.raises(openai.BadRequestError, match="anthropic/m has no embeddings"):
        await sdks(gw).openai.embeddings.create(model="anthropic/m", input="Hi")


async def test_the_local_model_needs_no_key_and_no_name(sdks, gateway):
    gw, texts = await gateway(), ["How do I reset my password?", "I forgot my password", "Bananas are yellow"]
    decoded = await sdks(gw).openai.embeddings.create(model="local", input=texts)  # the SDK asks for base64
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
