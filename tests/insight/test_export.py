import os
from collections import defaultdict

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.parser import text_string_to_metric_families

from headstart.insight.export import metrics
from headstart.insight.export.metrics import Metrics, WorkerFiles
from tests.ledger.records import attempt, call, lost
from tests.support.gateway import ask
from tests.support.waiting import eventually

TRACE, PARENT = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"


async def test_prometheus_reads_the_genai_names(gateway):
    gw = await gateway(
        '[providers.box]\nbase_url = "http://127.0.0.1:9"\nmodels.n.prices = {input=10, output=20}'
    )
    route = 'a"\n\\b'
    failed = call(
        attempt(outcome="error", status=429), outcome="error", status=429, ttft_ms=None, route=route
    )
    for each in (
        call(lost(), attempt(tokens_per_second=50), ttft_ms=1500),
        call(),
        call(background=True),
        failed,
    ):
        gw.core.ledger.record(each)
    families = list(text_string_to_metric_families(await (await gw.http.get("/metrics")).text()))

    def total(name, **labels):
        samples = (sample for family in families for sample in family.samples if sample.name == name)
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())

    ttft = "gen_ai_server_time_to_first_token_seconds"
    buckets = {"0.08": 0, "0.1": 1, "1.0": 1, "2.0": 2, "+Inf": 2}
    assert {bound: total(f"{ttft}_bucket", le=bound) for bound in buckets} == buckets
    assert total(f"{ttft}_sum", gen_ai_provider_name="box", gen_ai_request_model="m") == pytest.approx(1.6)
    assert total("gen_ai_server_time_per_output_token_seconds_sum") == pytest.approx(0.02)
    assert total("gen_ai_server_request_duration_seconds_count", error_type="429", headstart_route=route) == 1
    assert total("gen_ai_client_token_usage_sum", gen_ai_token_type="output") == 400
    assert total("headstart_cost_usd_total", loser="true") == pytest.approx(0.01)
    assert total("headstart_calls_total") == 4


def calls_in(series):
    return sum(each.total for each in series if each.instrument == "calls")


async def test_any_worker_answers_for_all(tmp_path, monkeypatch):
    workers = []
    for number in (1, 2):
        monkeypatch.setattr(os, "getpid", lambda number=number: number)
        own = Metrics()
        own.observe([call()] * number)
        workers.append(WorkerFiles(tmp_path, "run", own))
    monkeypatch.undo()
    await workers[1].publish()
    assert [calls_in(await worker.of_all_workers()) for worker in workers] == [3, 3]
    assert await WorkerFiles(tmp_path, "next", Metrics()).of_all_workers() == []


def test_clients_cannot_grow_the_metrics_without_end(monkeypatch):
    monkeypatch.setattr(metrics, "MAX_SERIES", 50)
    own = Metrics()
    own.observe([call(route=f"box/{number}") for number in range(200)])
    assert len(own.series()) <= 60 and calls_in(own.series()) == 200


async def test_a_trace_joins_the_callers_and_holds_no_text(gateway, simulated):
    received = defaultdict(bytes)

    async def collect(request):
        received[request.match_info["kind"]] += await request.read()
        return web.Response()

    app = web.Application()
    app.router.add_post("/v1/{kind}", collect)
    async with TestServer(app) as collector:
        provider = await simulated(reply="A private answer.")
        gw = await gateway(f'[export]\notlp_endpoint = "{collector.make_url("")}"\n{provider.toml("sim")}')
        for sampled in ("01", "00"):
            headers = {
                "traceparent": f"00-{TRACE}-{PARENT}-{sampled}",
                "x-headstart-phases": "search;dur=120",
            }
            await gw.chat(ask("sim/m", "A private question.", stream=True), headers=headers)
        await gw.calls()
        await gw.stop()
        await eventually(lambda: len(received) == 2 and all(received.values()))

    [resource] = ExportTraceServiceRequest.FromString(received["traces"]).resource_spans
    spans = {span.name: span for span in resource.scope_spans[0].spans}
    assert len(spans) == len(resource.scope_spans[0].spans)
    assert {span.trace_id.hex() for span in spans.values()} == {TRACE}
    root, tried = spans["chat sim/m"], spans["chat m"]
    assert (root.parent_span_id.hex(), tried.parent_span_id) == (PARENT, root.span_id)
    assert root.start_time_unix_nano <= tried.start_time_unix_nano < spans["generation"].end_time_unix_nano
    attributes = {pair.key: pair.value for span in (root, tried) for pair in span.attributes}
    assert attributes["gen_ai.usage.output_tokens"].int_value == 3
    assert attributes["headstart.app_phase.search"].double_value == 0.12
    assert b"private" not in received["traces"]
    sent = (
        ExportMetricsServiceRequest.FromString(received["metrics"])
        .resource_metrics[0]
        .scope_metrics[0]
        .metrics
    )
    counts = {metric.name: sum(point.count for point in metric.histogram.data_points) for metric in sent}
    assert counts["gen_ai.server.time_to_first_token"] == 2
