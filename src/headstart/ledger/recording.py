"""The outermost handler: whatever happens to a call, it ends in exactly one record."""

import asyncio
from collections.abc import Callable
from types import TracebackType
from typing import Self

from headstart.core.errors import CallError, ClientLeft
from headstart.core.events import Event, Frames, Stop, Usage, total_usage
from headstart.core.handler import Answer, Handler, Relay, Sink, relay
from headstart.core.record import CallRecord, Transcript
from headstart.core.request import Request, on_thread
from headstart.core.tasks import Tasks
from headstart.ledger.rollup import label
from headstart.ledger.transcript import answer_parts, prompt_parts
from headstart.prompt.fingerprint import fingerprint
from headstart.prompt.outline import end_user, outline

MAX_TAGS = 16


class Recorder:
    """Wraps a handler to time its call, and hands the finished record to `keep`."""

    def __init__(self, keep: Callable[[CallRecord], None], salt: bytes, store_text: bool) -> None:
        self._keep, self._salt, self.store_text = keep, salt, store_text
        self.in_flight = 0
        self.finishing = Tasks()  # of large requests

    def __call__(self, inner: Handler, request: Request) -> "_Recording":
        return _Recording(self, inner, request)

    def finish(self, request: Request) -> None:
        try:
            self._describe(request)
        finally:
            self._hand_over(request)

    async def finish_large(self, request: Request) -> None:
        try:
            await on_thread(self._describe, request)
        finally:
            self._hand_over(request)

    def _hand_over(self, request: Request) -> None:
        self.in_flight -= 1
        self._keep(request.call.record)

    def _describe(self, request: Request) -> None:
        record, prompt = request.call.record, outline(request)
        hashes = fingerprint(request, self._salt)
        record.request_hash, record.prompt_hash = hashes.request_hash, hashes.prompt_hash
        record.prefix_hashes, record.sizes = hashes.prefix_hashes, prompt.sizes
        note_labels(request)
        if record.transcript and not request.call.embeds:
            record.transcript.prompt = prompt_parts(prompt)


def note_labels(request: Request) -> None:
    record = request.call.record
    if user := end_user(request):
        record.user = label(user)
    if written := request.headers.get("x-headstart-tags"):
        tags = dict.fromkeys(
            label(tag.strip()) for tag in written.encode(errors="replace").decode().split(",")
        )
        record.tags = [tag for tag in tags if tag][:MAX_TAGS]


class _Recording(Relay):
    _answer: Answer

    def __init__(self, recorder: Recorder, inner: Handler, request: Request) -> None:
        self._recorder, self._inner, self._request = recorder, inner, request
        self._record = request.call.record
        self._events: list[Event] | None = [] if recorder.store_text else None
        self._usage: Usage | None = None
        self._complete = False

    async def __aenter__(self) -> Self:
        self._recorder.in_flight += 1
        try:
            self._opened = self._inner(self._request)
            self._answer = await self._opened.__aenter__()
        except BaseException as error:
            self._end(error)
            raise
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        try:
            await self._opened.__aexit__(kind, error, traceback)
        finally:
            self._end(error)

    def relay_to(self, sink: Sink) -> None:
        if self._record.ttft_ms is not None and self._events is None and self._record.attempts:
            relay(self._answer, sink)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Frames:
        batch, record = await anext(self._answer), self._record
        if record.ttft_ms is None:
            self._before_first_output(batch)
        if self._events is not None:
            self._events += batch.events
        if not record.attempts or (batch.final and record.cache != "off"):  # no meter sees a cache's answer
            self._read_totals(batch)
        self._complete = batch.final
        return batch

    def _before_first_output(self, batch: Frames) -> None:
        record = self._record
        if attempt := record.serving:
            record.target = attempt.target
        if batch.token:
            now = self._request.call.elapsed_ms()
            record.first_token_ms = record.first_token_ms or now
            record.ttft_ms = now if batch.visible else None

    def _read_totals(self, batch: Frames) -> None:
        for event in batch.events:
            if isinstance(event, Usage):
                self._usage = event
            elif isinstance(event, Stop):
                self._record.stop = event.reason

    def _end(self, error: BaseException | None) -> None:
        record = self._record
        record.total_ms = self._request.call.elapsed_ms()
        if isinstance(error, CallError):
            record.outcome, record.status, record.error = "error", error.status, error.brief
        elif isinstance(error, Exception) and not isinstance(error, ClientLeft):
            record.outcome, record.status, record.error = "error", 500, type(error).__name__
        elif self._complete:  # even if the client then hung up
            record.outcome, record.status = "ok", 200
        if self._events is not None:
            record.transcript = Transcript(answer=answer_parts(self._events))
        summarize(record, self._usage)
        # Hashing can wait until the answer has been written.
        if self._request.call.large:
            self._recorder.finishing.spawn(self._recorder.finish_large(self._request))
        else:
            asyncio.get_running_loop().call_soon(self._recorder.finish, self._request)


def summarize(record: CallRecord, usage: Usage | None = None) -> None:
    """Fill in what follows from a finished call's attempts."""
    if attempt := record.serving:
        record.target, record.provider, record.model = attempt.target, attempt.provider, attempt.model
        record.region, record.stop, usage = attempt.region, attempt.stop, attempt.usage
        record.longest_gap_ms, record.tokens_per_second = attempt.longest_gap_ms, attempt.tokens_per_second
    if record.resume:
        usage = total_usage([part.usage for part in record.parts])
        gaps = [part.longest_gap_ms or 0.0 for part in record.parts]
        record.longest_gap_ms = max(gaps + [part.pause_ms for part in record.resume.parts])
    if usage:
        record.input_tokens, record.cached_tokens = usage.input_tokens, usage.cached_tokens
        record.output_tokens = usage.output_tokens
    record.phases = phases(record, record.total_ms)


def phases(record: CallRecord, until_ms: float) -> dict[str, float]:
    """Cut the time since the call's arrival into consecutive spans, leaving out those not reached."""
    ends: dict[str, float | None] = {}
    spans, reached = {"gateway": 0.0, **record.phases}, sum(record.phases.values())
    if attempt := record.parts[0] if record.resume else record.serving:
        began, queued = attempt.started_ms, attempt.started_ms + attempt.queue_ms
        ends["gateway"] = first = record.attempts[0].started_ms
        if began > first and min(began, until_ms) > max(first, reached):
            ends["failover"] = began
        if queued > began and min(queued, until_ms) > max(began, reached):
            ends["queue"] = queued
        ends["connect"] = queued + attempt.connect_ms
        ends["upstream_wait"] = None if attempt.headers_ms is None else began + attempt.headers_ms
    ends["first_token" if attempt or record.cache == "joined" else "gateway"] = record.first_token_ms
    ends["first_visible"], ends["generation"] = record.ttft_ms, until_ms

    for name, end in ends.items():
        until = until_ms if end is None or end > until_ms else end
        if until < reached:
            until = reached
        spans[name], reached = spans.get(name, 0.0) + until - reached, until
        if end is None:
            break
    return spans
