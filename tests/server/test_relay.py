"""A call from end to end: what goes up, what comes back, and what is recorded."""

import asyncio
import json

import pytest

from headstart.server.api import completions
from headstart.testing import Fault, Model
from tests.support.gateway import ask
from tests.support.servers import free_port
from tests.support.waiting import eventually

SECRET = "sk-provider-0123456789abcdef"
KEYED = 'api_key_env = "SIM_KEY"\n'
BRISK = 'timeouts = { stall = "600ms" }\nbudget = { ttft_p95 = "1s" }'
PATHS = {"chat": "/v1/chat/completions", "messages": "/v1/messages", "responses": "/v1/responses"}


def body_for(api, model, **fields):
    return (
        {"model": model, "input": "Hello", **fields}
        if api == "responses"
        else ask(model, max_tokens=99, **fields)
    )


def route(*targets, lines=""):
    return f'\n[routes.r]\ntargets = {json.dumps(targets)}\npick = "in-order"\n{lines}\n'


async def test_a_stream_to_an_http_1_0_client_is_not_chunked(gateway, simulated):
    gw = await gateway((await simulated(reply=5, speed=200)).toml("sim"))
    body = json.dumps(ask("sim/m", stream=True)).encode()
    reader, writer = await asyncio.open_connection("127.0.0.1", int(str(gw.url).rpartition(":")[2]))
    writer.write(b"POST /v1/chat/completions HTTP/1.0\r\ncontent-length: %d\r\n\r\n%b" % (len(body), body))
    stream = (await reader.read()).partition(b"\r\n\r\n")[2]
    writer.close()
    assert stream.count(b"sim ") == 5 and b"\r" not in stream


@pytest.mark.parametrize("path", ["chat/completions", "messages", "embeddings"])
async def test_a_providers_error_names_its_target_in_a_header(gateway, simulated, path):
    locked, gone = (Model(faults=[Fault(status=status, message="No")]) for status in (401, 404))
    provider = await simulated({"locked": locked, "a/m": gone, "b/m": locked})
    gw = await gateway(
        provider.toml("sim") + '[routes.r]\ntargets = ["sim/a/m", "sim/b/m"]\npick = "in-order"'
    )
    # A route returns its most useful error, which here is not the last.
    for model, status, target in [("sim/locked", 401, "sim/locked"), ("r", 404, "sim/a/m")]:
        body = {"model": model, "input": "a"} if path == "embeddings" else ask(model, max_tokens=9)
        reply = await gw.chat(body, path=f"/v1/{path}")
        assert (reply.status, reply.headers["x-headstart-target"]) == (status, target)
        assert (await reply.json())["error"]["message"] == "No"


@pytest.mark.parametrize("stream", [False, True])
async def test_keys_stay_on_their_own_side(gateway, simulated, stream, caplog):
    fault = Fault(status=401, message=f"Incorrect key {SECRET}")
    provider = await simulated(reply=f"It is {SECRET}", script=[fault, Fault("error", message=SECRET)])
    gw = await gateway(provider.toml("sim") + KEYED, environ={"SIM_KEY": SECRET})
    mine = {"authorization": "Bearer client-secret", "x-api-key": "client-secret", "cookie": "client-secret"}
    responses = [await gw.chat(ask("sim/m", stream=stream), headers=mine) for _ in range(3)]
    assert responses[0].status == 401
    seen = [await response.text() for response in responses]
    assert all("[redacted]" in text for text in seen)
    assert SECRET not in f"{seen}{await gw.calls()}{caplog.text}"
    assert all(sent.headers["authorization"] == f"Bearer {SECRET}" for sent in provider.received)
    assert "client-secret" not in str([sent.headers for sent in provider.received])


async def test_an_upstream_error_keeps_its_status_and_retry_header(gateway, simulated):
    provider = await simulated(faults=[Fault(status=429, retry_after=7, message="slow down")])
    gw = await gateway(provider.toml("sim") + route("sim/a", "sim/b"))
    alone, after_both = await gw.chat(ask("sim/a", stream=True)), await gw.chat(ask("r"))
    assert (alone.status, alone.headers["retry-after"], alone.headers.get("x-should-retry")) == (
        429,
        "7",
        None,
    )
    assert "slow down" in (await alone.json())["error"]["message"]
    assert (after_both.status, after_both.headers.get("x-should-retry")) == (429, None)  # waiting would help


async def test_a_dead_target_is_passed_and_the_record_tells_it_all(gateway, simulated):
    provider = await simulated(ttft=0.02, speed=200, reply=10)
    prices = 'region = "eu"\nmodels.m.prices = { input = 1e6, output = 2e6 }\n'
    dead = f'[providers.dead]\nbase_url = "http://127.0.0.1:{free_port()}"\n'
    gw = await gateway(dead + provider.toml("sim") + prices + route("dead/m", "sim/m"))
    headers = {"x-claude-code-session-id": "s1", "x-headstart-phases": "search;dur=12.5, junk"}
    response = await gw.chat(ask("r", "A private question", stream=True), headers=headers)

    [call] = await gw.calls()
    assert response.headers["x-headstart-call"] == call["id"]
    assert response.headers["x-headstart-target"] == call["target"] == "sim/m"
    assert "upstream_wait;dur=" in response.headers["server-timing"]
    assert [(each["role"], each["outcome"]) for each in call["attempts"]] == [
        ("primary", "error"),
        ("fallback", "ok"),
    ]
    assert (call["outcome"], call["region"], call["session"], call["output_tokens"]) == ("ok", "eu", "s1", 10)
    assert call["cost_usd"] == pytest.approx(call["input_tokens"] + 2 * 10)
    assert 20 <= call["ttft_ms"] <= call["total_ms"] == pytest.approx(sum(call["phases"].values()), abs=0.1)
    assert call["app_phases"] == {"search": 12.5}
    assert "private" not in json.dumps(call)


async def test_text_is_stored_only_if_asked_for(gateway, simulated):
    gw = await gateway("[server]\nstore_text = true\n" + (await simulated(reply="Blue.")).toml("sim"))
    await gw.chat(ask("sim/m", "Which colour?", stream=True))
    [call] = await gw.calls()
    assert (call["prompt_text"], call["answer_text"]) == ("user: Which colour?", "Blue.")


async def test_a_route_may_shadow_a_name_or_match_by_pattern(gateway, simulated):
    provider = await simulated()
    shadow = '[routes."sim/old"]\ntargets = ["sim/new"]\n'
    gw = await gateway(provider.toml("sim") + shadow + route("sim/m", lines='aliases = ["gpt-*"]'))
    for model in ("sim/old", "gpt-4o", "sim/other"):
        await gw.chat(ask(model))
    assert [sent.body["model"] for sent in provider.received] == ["new", "m", "other"]


@pytest.mark.parametrize("api", PATHS)
@pytest.mark.parametrize("kind", ["reset", "stall", "garbage", "error", "end"])
async def test_a_stream_that_breaks_ends_in_the_clients_own_error(gateway, simulated, api, kind):
    provider = await simulated(reply=10, speed=500, faults=[Fault(kind, after=3)])
    gw = await gateway(provider.toml("sim", api=api) + route("sim/m", lines='timeouts = { stall = "200ms" }'))
    response = await gw.chat(body_for(api, "r", stream=True), path=PATHS[api])
    text = await response.text()
    assert response.status == 200 and '"error"' in text.strip().split("\n\n")[-1]
    assert not any(end in text for end in ("[DONE]", "message_stop", "response.completed"))
    assert [call["outcome"] for call in await gw.calls()] == ["error"]
    await provider.until(lambda: not provider.open)


@pytest.mark.parametrize("stream", [False, True])
async def test_a_stream_longer_than_the_stall_timeout_is_whole_and_measured(gateway, simulated, stream):
    provider = await simulated(reply=30, speed=30)
    gw = await gateway(provider.toml("sim") + route("sim/a", "sim/b", lines=BRISK))
    assert (await (await gw.chat(ask("r", stream=stream))).text()).count("sim ") == 30
    [call] = await gw.calls()
    assert (call["outcome"], call["output_tokens"], len(call["attempts"])) == ("ok", 30, 1)
    assert 15 < call["tokens_per_second"] < 60 and call["longest_gap_ms"] < 600


@pytest.mark.parametrize("stream", [False, True])
async def test_the_total_timeout_is_a_504(gateway, simulated, stream):
    provider = await simulated(network=60)
    gw = await gateway(provider.toml("sim") + route("sim/m", lines='timeouts = { total = "100ms" }'))
    assert (await gw.chat(ask("r", stream=stream))).status == 504
    await provider.until(lambda: not provider.open)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("racing", [False, True])
@pytest.mark.parametrize(
    "phase",
    [{"network": 60}, {"ttft": 60}, {"speed": 0.1}],
    ids=["before headers", "before a token", "mid-answer"],
)
async def test_a_client_that_leaves_closes_every_attempt(gateway, simulated, stream, racing, phase):
    provider = await simulated(**phase)
    lines = 'race = { head_start = "1ms" }' if racing else ""
    gw = await gateway(provider.toml("sim") + route("sim/a", "sim/b", lines=lines))
    client = asyncio.create_task(gw.chat(ask("r", stream=stream)))
    await provider.until(lambda: len(provider.received) >= (2 if racing and "speed" not in phase else 1))
    await asyncio.sleep(0.02)
    client.cancel()
    await provider.until(lambda: not provider.open)
    [call] = await eventually(gw.calls)
    assert call["outcome"] == "cancelled" and call["input_tokens"] > 0
    assert all(attempt["estimated"] for attempt in call["attempts"] if attempt["outcome"] == "cancelled")


async def test_an_interrupted_stream_is_billed_for_what_it_used(gateway, simulated):
    provider = await simulated(reply=10, faults=[Fault("stall", after=2)])
    gw = await gateway(provider.toml("sim", api="messages"))
    response = await gw.http.post(
        PATHS["messages"], json=ask("sim/m", "four" * 45, max_tokens=99, stream=True)
    )
    await response.content.readuntil(b"text_delta")
    response.close()
    [call] = await eventually(gw.calls)
    assert (call["outcome"], call["input_tokens"]) == ("cancelled", 45) and call["output_tokens"] > 0


async def test_hanging_up_after_the_last_event_is_a_success(gateway, simulated):
    gw = await gateway((await simulated(speed=500)).toml("sim", api="responses"))
    response = await gw.http.post(PATHS["responses"], json=body_for("responses", "sim/m", stream=True))
    await response.content.readuntil(b"event: response.completed")
    response.close()
    assert [call["outcome"] for call in await eventually(gw.calls)] == ["ok"]


async def test_a_silent_stream_is_pinged(gateway, simulated, monkeypatch):
    monkeypatch.setattr(completions, "CHECK_EVERY_SECONDS", 0.01)
    monkeypatch.setattr(completions, "PING_AFTER_SECONDS", 0.02)
    gw = await gateway((await simulated(faults=[Fault("stall", after=1)])).toml("sim"))
    async with gw.http.post(PATHS["messages"], json=body_for("messages", "sim/m", stream=True)) as response:
        assert b"text_delta" in await response.content.readuntil(b"event: ping")


async def test_connections_are_reused(gateway, simulated):
    gw = await gateway((await simulated(Model(speed=1000))).toml("sim"))
    for stream in (False, True, False, True):
        await gw.chat(ask("sim/m", stream=stream))
        await asyncio.sleep(0.05)
    assert [call["phases"]["connect"] > 0 for call in await gw.calls()] == [False, False, False, True]


@pytest.mark.parametrize("secure", [False, True])
async def test_a_slow_reader_slows_the_provider(gateway, tls_context, secure):
    frame = b'data: {"choices":[{"index":0,"delta":{"content":"' + b"a" * 16_000 + b'"}}]}\n\n'
    held_up, sent = asyncio.Event(), 0

    async def flood(reader, writer):
        nonlocal sent
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n")
        try:
            while sent < 200 << 20:
                writer.write(frame)
                sent += len(frame)
                await asyncio.wait_for(writer.drain(), 1)
        except TimeoutError:
            pass
        finally:
            held_up.set()
            writer.transport.abort()

    async with await asyncio.start_server(
        flood, "127.0.0.1", 0, ssl=tls_context if secure else None
    ) as server:
        url = f"{'https' if secure else 'http'}://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        gw = await gateway(f'[providers.flood]\nbase_url = "{url}"')
        async with gw.http.post(PATHS["chat"], json=ask("flood/m", stream=True)) as response:
            await held_up.wait()
    assert response.status == 200 and 0 < sent < 50 << 20  # what the kernel's buffers hold
