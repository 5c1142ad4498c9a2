"""Against stand-ins for the vendors: another gateway for OpenAI's batch API, and a script for Anthropic's."""

import json

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from headstart.testing import Fault
from tests.support.clouds import ANSWERS
from tests.support.gateway import ask
from tests.support.keys import make_key
from tests.support.waiting import eventually

PRICES = "models.m.prices = { input = 0, output = 1e6 }\n"
HALF_PRICE = {"half_price": "true"}


async def test_openai(gateway, simulated, batches, tmp_path):
    provider = await simulated(reply=lambda call: Fault(status=400) if call.question == "bad" else 4)
    vendor = await gateway(
        provider.toml("sim") + '[routes.m]\ntargets = ["sim/m"]', folder=tmp_path / "vendor"
    )
    gw = await gateway(f'[providers.openai]\nbase_url = "{vendor.url}/v1"\n{PRICES}{provider.toml("other")}')
    client, lines = batches(gw), [ask("openai/m"), ask("openai/m", "bad"), ask("other/m"), ask("openai/m")]
    job, results = await client.finish(await client.begin(lines, metadata=HALF_PRICE))

    assert [result["response"]["status_code"] for result in results] == [200, 400, 400, 200]
    assert "no half-price batch API" in results[2]["error"]["message"]
    assert [each.request_counts.total for each in (await batches(vendor).sdk.batches.list()).data] == [3]
    assert job.cost_usd == sum(call["cost_usd"] for call in await gw.calls()) == 8 / 2


async def test_embeddings_come_only_from_the_routes_first_model(gateway, simulated, batches, tmp_path):
    provider = await simulated()
    vendor = await gateway(
        provider.toml("sim") + '[routes.e]\ntargets = ["sim/e"]', folder=tmp_path / "vendor"
    )
    gw = await gateway(
        f'[providers.openai]\nbase_url = "{vendor.url}/v1"\n{provider.toml("own")}'
        '[routes.mixed]\ntargets = ["own/other", "openai/e"]\n'
        '[routes.same]\ntargets = ["own/e", "openai/other", "openai/e"]'
    )
    client, lines = batches(gw), [{"model": route, "input": "Hi"} for route in ("mixed", "same")]
    _, [mixed, same] = await client.finish(await client.begin(lines, "/v1/embeddings", metadata=HALF_PRICE))
    assert "own/other has no half-price batch API" in mixed["error"]["message"]
    assert same["response"]["body"]["model"] == "e"


async def test_a_stored_response_is_continued_only_by_its_own_key(gateway, simulated, batches, tmp_path):
    provider = await simulated()
    route = '[routes.m]\ntargets = ["sim/m"]'
    vendor = await gateway(provider.toml("sim", api="responses") + route, folder=tmp_path / "vendor")
    gw = await gateway(f'[providers.openai]\nbase_url = "{vendor.url}/v1"')
    ann, bob = [batches(gw, (await make_key(gw, name))["authorization"][7:]) for name in ("ann", "bob")]

    async def response_to(client, **fields):
        line = {"model": "openai/m", "input": "Hi", **fields}
        _, [result] = await client.finish(await client.begin([line], "/v1/responses", metadata=HALF_PRICE))
        return result["response"]["body"]

    stored = await response_to(ann)
    refusal = await response_to(bob, previous_response_id=stored["id"])
    assert (refusal["error"]["code"], len(provider.received)) == ("previous_response_not_found", 1)


async def test_a_fault_of_ours_fails_its_line_and_ends_the_job(gateway, simulated, batches, monkeypatch):
    monkeypatch.setattr("headstart.batch.provider_batch.encode_for", None)
    client = batches(await gateway((await simulated()).toml("openai")))
    job, [result] = await client.finish(await client.begin([ask("openai/m")], metadata=HALF_PRICE))
    assert (job.status, result["error"]["code"]) == ("completed", "internal_error")


async def test_anthropic_is_given_a_job_once_although_the_gateway_restarts(gateway, batches):
    orders, looks, state = [], [], {"id": "msgbatch_1", "processing_status": "in_progress"}
    usage = {"input_tokens": 1, "output_tokens": 2}
    message = {"id": "m", "type": "message", "model": "m", "stop_reason": "end_turn", "usage": usage}
    outcomes = [
        {"custom_id": "2", "result": {"type": "expired"}},
        {
            "custom_id": "1",
            "result": {
                "type": "succeeded",
                "message": {**message, "content": [{"type": "text", "text": "Hi"}]},
            },
        },
    ]

    async def vendor(request):
        assert request.headers["x-api-key"] == "the-providers-key" and request.headers["anthropic-version"]
        if request.path.endswith("/results"):
            return web.Response(text="\n".join(map(json.dumps, outcomes)))
        if request.path.endswith("/cancel"):
            state["processing_status"] = "ended"
            return web.json_response({"error": {"message": "it has ended"}}, status=400)
        if request.method == "POST":
            orders.append(await request.json())
        else:
            looks.append(request.path)
        return web.json_response(state, status=503 if len(looks) == 1 else 200)

    app = web.Application()
    app.router.add_route("*", "/v1/messages/batches{rest:.*}", vendor)
    async with TestServer(app) as server:
        config = f'[providers.anthropic]\nbase_url = "{server.make_url("/v1")}"\n{PRICES}'
        first = await gateway(config, environ={"ANTHROPIC_API_KEY": "the-providers-key"})
        job = await batches(first).begin([ask("anthropic/m")] * 3, metadata=HALF_PRICE)
        await eventually(lambda: len(looks) > 1)
        await first.stop()
        second = batches(await gateway(config, environ={"ANTHROPIC_API_KEY": "the-providers-key"}))
        await second.sdk.batches.cancel(job.id)  # too late: what is paid for is still collected
        job, results = await second.finish(job)

    [order] = orders
    sent = [each["params"] for each in order["requests"]]
    assert len(sent) == 3 and all(params["model"] == "m" and "max_tokens" in params for params in sent)
    assert results[0]["response"]["body"]["choices"][0]["message"]["content"] == "Hi"
    assert "expired" in results[1]["error"]["message"] and "without it" in results[2]["error"]["message"]
    assert job.cost_usd == 1


class OpenAiBatches:
    """Answers every line at once, unless its queue has no room for that many."""

    def __init__(self):
        self.room, self.faults, self.uploads = 100, [], []

    async def handle(self, request):
        if request.path == "/v1/files":
            form = await request.post()
            assert form["expires_after[anchor]"] == "created_at"
            self.uploads.append([*map(json.loads, form["file"].file.read().splitlines())])
        if request.method == "POST":
            return web.json_response({"id": str(len(self.uploads) - 1)})
        if self.faults:
            return web.json_response({"error": {"message": "not now"}}, status=self.faults.pop())
        number = request.path.split("/")[3]
        lines = self.uploads[int(number)]
        if request.path.endswith("/content"):
            answers = [
                {"status_code": 200, "body": ANSWERS[line["url"].removeprefix("/v1")]} for line in lines
            ]
            rows = [{"custom_id": line["custom_id"], "response": answers.pop(0)} for line in lines]
            return web.Response(text="\n".join(map(json.dumps, rows)))
        if len(lines) > self.room:
            return web.json_response(
                {"status": "failed", "errors": {"data": [{"code": "token_limit_exceeded"}]}}
            )
        return web.json_response({"status": "completed", "output_file_id": number})


@pytest.fixture
async def openai_batches(gateway, batches):
    vendor, app = OpenAiBatches(), web.Application(client_max_size=1 << 24)
    app.router.add_route("*", "/v1/{rest:(files|batches).*}", vendor.handle)
    async with TestServer(app) as server:
        config = f'[batch]\npoll = "10ms"\n[providers.openai]\nbase_url = "{server.make_url("/v1")}"'
        client = batches(await gateway(config))

        async def run(lines, *endpoint):
            job, _ = await client.finish(await client.begin(lines, *endpoint, metadata=HALF_PRICE))
            return job.request_counts.completed

        vendor.run = run
        yield vendor


async def test_lines_that_the_queue_has_no_room_for_are_submitted_later(openai_batches):
    openai_batches.room = 2
    assert await openai_batches.run([ask("openai/m")] * 7) == 7
    taken = [line["custom_id"] for lines in openai_batches.uploads if len(lines) <= 2 for line in lines]
    assert sorted(taken) == list("1234567")


async def test_a_timeout_or_a_refused_key_abandons_no_paid_batch(openai_batches):
    openai_batches.faults = [408, 401]
    assert await openai_batches.run([ask("openai/m")]) == 1 == len(openai_batches.uploads)


async def test_an_embeddings_batch_holds_at_most_fifty_thousand_inputs(openai_batches):
    assert (
        await openai_batches.run([{"model": "openai/e", "input": ["a"] * 2000}] * 30, "/v1/embeddings") == 30
    )
    assert [len(lines) for lines in openai_batches.uploads] == [25, 5]
