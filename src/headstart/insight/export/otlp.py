"""Sending traces and metrics to an OpenTelemetry collector. All of this blocks."""

import os
from collections.abc import Callable, Sequence

from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.metrics import Meter
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from headstart.core.record import CallRecord
from headstart.insight.export.conventions import INSTRUMENTS, Instrument, measurements
from headstart.insight.export.spans import trace_call


class Collector:
    """The SDK's own `OTEL_*` variables apply: headers, sampling, intervals and the resource."""

    def __init__(self, endpoint: str) -> None:
        base = endpoint.rstrip("/").removesuffix("/v1/traces")
        resource = Resource.create({"service.name": os.environ.get("OTEL_SERVICE_NAME", "headstart")})
        self._traces = TracerProvider(resource=resource, shutdown_on_exit=False)
        self._traces.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(f"{base}/v1/traces")))
        reader = PeriodicExportingMetricReader(OTLPMetricExporter(f"{base}/v1/metrics"))
        self._metrics = MeterProvider([reader], resource, shutdown_on_exit=False)
        meter = self._metrics.get_meter("headstart")
        self._recorders = {key: _recorder(meter, instrument) for key, instrument in INSTRUMENTS.items()}

    def export(self, calls: Sequence[CallRecord]) -> None:
        tracer = self._traces.get_tracer("headstart")
        for call in calls:
            trace_call(tracer, call)
        for instrument, attributes, values in measurements(calls):
            for value in values:
                self._recorders[instrument](value, dict(attributes))

    def close(self) -> None:
        self._traces.shutdown()
        self._metrics.shutdown()


def _recorder(meter: Meter, instrument: Instrument) -> Callable[[float, dict[str, str]], None]:
    name, unit, description, bounds = instrument
    if bounds:
        return meter.create_histogram(
            name, unit, description, explicit_bucket_boundaries_advisory=bounds
        ).record
    return meter.create_counter(name, unit, description).add
