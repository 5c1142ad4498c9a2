"""The thread that feeds OpenTelemetry, so that neither its SDK nor a slow collector can hold up a call."""

import asyncio
import logging
import threading
from collections.abc import Sequence
from queue import SimpleQueue

from headstart.core.record import CallRecord

log = logging.getLogger(__name__)

MAX_WAITING_BATCHES = 25
CLOSE_TIMEOUT = 3  # seconds


class OtlpThread:
    def __init__(self, endpoint: str) -> None:
        self.endpoint = endpoint
        self._batches: SimpleQueue[Sequence[CallRecord] | None] = SimpleQueue()
        self._warned = False
        self._thread = threading.Thread(target=self._run, name="otlp", daemon=True)
        self._thread.start()

    def observe(self, calls: Sequence[CallRecord]) -> None:
        if self._batches.qsize() < MAX_WAITING_BATCHES:
            self._batches.put(calls)
        elif not self._warned:
            self._warned = True
            log.warning("OpenTelemetry cannot keep up, so calls are left out; set OTEL_TRACES_SAMPLER")

    async def close(self) -> None:
        self._batches.put(None)
        await asyncio.to_thread(self._thread.join, CLOSE_TIMEOUT)

    def _run(self) -> None:
        from headstart.insight.export.otlp import Collector

        collector = Collector(self.endpoint)
        while (calls := self._batches.get()) is not None:
            try:
                collector.export(calls)
            except Exception:
                log.exception("%d calls were not exported", len(calls))
        collector.close()
