"""Cached tokens are charged once, at their own rate, however the answer comes."""

import json

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from tests.support.gateway import ask

WRITES = {"input_tokens": 3, "cache_creation_input_tokens": 12_304, "output_tokens": 550}
READS = {"input_tokens": 4, "cache_read_input_tokens": 2455, "output_tokens": 23}


def anthropic_answering(usage):
    message = {"id": "msg_1", "type": "message", "role": "assistant", "model": "m", "usage": usage}
    events = [
        {
            "type": "message_start",
            "message": {**message, "content": [], "usage": usage | {"output_tokens": 1}},
        },
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "Hi"}},
        {"type": "content_block_stop", "index": 0},
        {
            "type": "message_delta",
            "delta": {"stop_reason": "end_turn"},
            "usage": {"output_tokens": usage["output_tokens"]},
        },
        {"type": "message_stop"},
    ]

    async def answer(request):
        if (await request.json()).get("stream"):
            frames = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
            return web.Response(text=frames, content_type="text/event-stream")
        return web.json_response(
            {**message, "content": [{"type": "text", "text": "Hi"}], "stop_reason": "end_turn"}
        )

    app = web.Application()
    app.router.add_post("/v1/messages", answer)
    return TestServer(app)


@pytest.mark.parametrize(
    ("usage", "prices", "cost", "cached"),
    [
        (WRITES, "input = 3, cache_write = 3.75, output = 15", 0.054399, 0),
        (READS, "input = 0.8, cache_read = 0.08, output = 4", 0.0002916, 2455),
    ],
)
async def test_cached_tokens_are_charged_once(gateway, usage, prices, cost, cached):
    async with anthropic_answering(usage) as provider:
        gw = await gateway(f"""
            [providers.box]
            api = "messages"
            base_url = "{provider.make_url("/v1")}"
            models.m.prices = {{ {prices} }}
        """)
        for path in ("/v1/messages", "/v1/chat/completions"):
            for stream in (True, False):
                await gw.chat(ask("box/m", stream=stream, max_tokens=1000), path=path)
    billed = [(call["cost_usd"], call["cached_tokens"], call["cost_estimated"]) for call in await gw.calls()]
    assert billed == [(pytest.approx(cost), cached, False)] * 4
