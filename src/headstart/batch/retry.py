"""Sends a job's lines as background calls, at the concurrency that the provider allows, with retries."""

import asyncio

from headstart.batch.model import EMBEDDINGS, ENDPOINTS, Job, JobLine, LineResult, answered, refused, unsent
from headstart.core.errors import CallError, OverKeyLimit, Refused
from headstart.core.handler import Handler, read_to_end
from headstart.core.request import Request
from headstart.core.types import Clock
from headstart.gateway import Gateway
from headstart.wire.response.stream import unary_answer

FIRST_WINDOW = 4
BACK_OFF = 0.7


class AdaptiveConcurrency:
    """Bounds one job's calls in flight, and pauses them all after a rate limit."""

    def __init__(self, ceiling: int, clock: Clock) -> None:
        self._ceiling, self._clock = ceiling, clock
        self.window = float(min(FIRST_WINDOW, ceiling))
        self._in_flight = 0
        self._room = asyncio.Event()
        self._backed_off_at: float | None = None
        self._paused_until = 0.0
        self.passed_at = clock()

    async def admit(self) -> None:
        """Wait for room for one more line. One task asks; each line must `leave`."""
        while self._in_flight + 1 > self.window:
            self._room.clear()
            await self._room.wait()
        self._in_flight += 1

    def leave(self) -> None:
        self._in_flight -= 1
        self._room.set()

    async def unpaused(self) -> None:
        while (left := self._paused_until - self._clock()) > 0:  # noqa: ASYNC110 (the pause may be extended)
            await asyncio.sleep(left)

    def passed(self) -> None:
        """Double with each round of calls until the first refusal; from then on, add one."""
        growth = 1 if self._backed_off_at is None else 1 / self.window
        self.window, self.passed_at = min(self._ceiling, self.window + growth), self._clock()

    def refused(self, sent_at: float, pause: float) -> None:
        self._paused_until = max(self._paused_until, self._clock() + pause)
        # Calls that were already in flight tell of the same excess.
        if self._backed_off_at is None or sent_at > self._backed_off_at:
            self.window, self._backed_off_at = max(1.0, self.window * BACK_OFF), self._clock()


TRIES = 3
FIRST_PAUSE_SECONDS = 1.0
MAX_REFUSED_SECONDS = 600  # of nothing but rate limits, after which they count as failures
_BUSY = (429, 529)


async def call_line(
    gateway: Gateway, job: Job, line: JobLine, concurrency: AdaptiveConcurrency
) -> LineResult:
    if line.fault:
        return unsent(line, "invalid_line", line.fault)
    failures = 0
    while True:
        await concurrency.unpaused()
        sent_at, call_id = gateway.clock(), ""
        try:
            request = request_for(gateway, job, line)
            call_id = request.call.record.id
            result = await perform(gateway, line, request, gateway.dispatcher)
        except CallError as error:
            pause = FIRST_PAUSE_SECONDS * 2**failures if error.retry_after is None else error.retry_after
            if _busy(error) and gateway.clock() - concurrency.passed_at < MAX_REFUSED_SECONDS:
                # A provider's or a key's limit pauses every line; a lost slot, only this one.
                concurrency.refused(sent_at, pause if isinstance(error, Refused | OverKeyLimit) else 0)
            elif (failures := failures + 1) >= TRIES or not _transient(error):
                return refused(line, call_id, error)
            await asyncio.sleep(pause)
        else:
            concurrency.passed()
            return result


def request_for(gateway: Gateway, job: Job, line: JobLine) -> Request:
    api, embeds = ENDPOINTS[line.endpoint], line.endpoint == EMBEDDINGS
    request = gateway.dispatcher.request(
        api, line.body, purpose="batch", caller=job.owner, headers=job.labels, embeds=embeds
    )
    request.call.large = line.large
    return request


async def perform(gateway: Gateway, line: JobLine, request: Request, handler: Handler) -> LineResult:
    async with handler(request) as answer:
        reads = await read_to_end(answer)
        body = reads[0].raw if line.endpoint == EMBEDDINGS else unary_answer(request, reads)
    record = request.call.record
    prices, serving = gateway.prices, record.serving
    priced = serving is None or await prices.cost_once_loaded(serving.target, serving.usage) is not None
    return answered(line, record.id, body, await prices.known_cost(record) if priced else None)


def _transient(error: CallError) -> bool:
    return (error.status >= 500 or error.status == 408) and (error.transient or error.cause is None)


def _busy(error: CallError) -> bool:
    return error.status in _BUSY and error.transient
