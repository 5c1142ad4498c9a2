"""Submits a job's lines to a provider's half-price batch API, and collects the results."""

import asyncio
import logging
import math
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import TypeVar

import msgspec

from headstart.access.ownership import check_ownership, note_ownership
from headstart.batch.model import EMBEDDINGS, JobLine, SubmittedPart, crashed, refused, unsent
from headstart.batch.repository import JobProgress
from headstart.batch.retry import perform, request_for
from headstart.batch.vendors import VENDORS, QueueFull, Vendor, VendorResult, vendor_for
from headstart.core.errors import CallError, Forbidden, Refused
from headstart.core.events import Frames, Usage
from headstart.core.handler import Answer, only
from headstart.core.log_once import ONCE
from headstart.core.request import Request
from headstart.gateway import Gateway
from headstart.providers.causes import classify
from headstart.providers.meter import Meter
from headstart.providers.outgoing import encode_for
from headstart.providers.target import Target
from headstart.wire.documents import count
from headstart.wire.response.errors import read_error
from headstart.wire.response.stream import read_unary

log = logging.getLogger(__name__)

T = TypeVar("T")

DISCOUNT = 0.5
PART_LINES, PART_BYTES = 10_000, 16 << 20  # well inside both vendors' limits, and our memory
PART_INPUTS = 50_000  # OpenAI's limit on the texts of an embeddings batch
SUBMIT_TRIES = 5
PATIENCE_SECONDS = 86400  # with a full queue, or a refused key


class ProviderBatch:
    """Runs one half-price job. Submitted parts are saved, so a restart never pays for them twice."""

    def __init__(self, gateway: Gateway, progress: JobProgress) -> None:
        self._gateway, self._progress = gateway, progress
        self._gathered: dict[tuple[str, str], list[tuple[JobLine, bytes]]] = {}  # by target and path
        self._gathered_bytes = self._gathered_inputs = 0
        self._part_lines = PART_LINES
        self._put_off: QueueFull | None = None
        self._full_since: float | None = None
        self._one_at_a_time = False  # once the queue has been full
        self._owners = gateway.dispatcher.routes.shared.owners  # these lines pass no route, which checks it

    async def run(self) -> None:
        progress, pause = self._progress, 0.5
        await self._round()
        while self._put_off and not progress.stopping:
            log.info("batch %s waits for room in the provider's queue", progress.job.id, extra=ONCE)
            await asyncio.sleep(pause := min(pause * 2, self._gateway.config.batch.poll))
            self._put_off, self._one_at_a_time = None, True
            await self._round()

    async def _round(self) -> None:
        """Submit the lines that have no result, and collect them. It stops early if the queue is full."""
        progress = self._progress
        await progress.save()
        handed = {number for part in progress.job.parts for number in part.numbers}
        async for line in progress.waiting():
            if progress.stopping or self._put_off:
                break
            if line.number not in handed:
                await self._gather(line)
        if not (progress.stopping or self._put_off):
            await self._submit_gathered()
        self._gathered, self._gathered_bytes, self._gathered_inputs = {}, 0, 0
        for part in list(progress.job.parts):
            await self._collect(part)

    async def _gather(self, line: JobLine) -> None:
        if line.fault:
            await self._progress.add(unsent(line, "invalid_line", line.fault))
            return
        try:
            target, path, body = await self._encoded(line)
        except CallError as error:
            await self._progress.add(refused(line, "", error))
            return
        except Exception:  # noqa: BLE001 (`crashed` logs it)
            await self._progress.add(crashed(self._progress.job, line))
            return
        inputs = _embedding_inputs(line)
        if self._gathered_inputs + inputs > PART_INPUTS:
            await self._submit_gathered()
        self._gathered_inputs += inputs
        group = self._gathered.setdefault((target.name, path), [])
        group.append((line, body))
        self._gathered_bytes += len(body)
        if len(group) >= self._part_lines or self._gathered_bytes >= PART_BYTES:
            await self._submit_gathered()

    async def _encoded(self, line: JobLine) -> tuple[Target, str, bytes]:
        gateway, job = self._gateway, self._progress.job
        request = request_for(gateway, job, line)
        route, key = request.call.options.route, gateway.keys.named(job.owner)
        if key and (not key.active or key.limited or not key.allows(route)):
            raise Forbidden(f"half price needs a key that may use {route!r} and has no rate or spend limit")
        if key:
            await check_ownership(request, self._owners)
        targets = gateway.dispatcher.routes.reach(request.call).targets
        target = next((each for each in targets if each.provider.kind in VENDORS), targets[0])
        vendor_for(target, gateway)  # refuses a target without a batch API
        if line.endpoint == EMBEDDINGS:
            return target, EMBEDDINGS, msgspec.json.encode({**line.body, "model": target.model})
        api = target.api_for(request)
        outgoing = await encode_for(target, request, api, verbatim=route == target.name)
        return target, f"/v1{outgoing.path}", outgoing.body

    async def _submit_gathered(self) -> None:
        gathered, self._gathered, self._gathered_bytes, self._gathered_inputs = self._gathered, {}, 0, 0
        for (target, path), group in gathered.items():
            vendor = vendor_for(self._gateway.registry.target(target), self._gateway)
            bodies = {str(line.number): body for line, body in group}
            try:
                batch = await self._retrying(partial(vendor.submit, path, bodies), _is_passing, SUBMIT_TRIES)
            except CallError as error:
                for line, _ in () if self._try_later(error, len(group)) else group:
                    await self._progress.add(refused(line, "", error))
            else:
                await self._remember(part := SubmittedPart(batch, target, [line.number for line, _ in group]))
                if self._one_at_a_time:
                    await self._collect(part)

    def _try_later(self, error: CallError, lines: int) -> bool:
        """Whether to submit these lines again. Parts shrink, since one may be too large even alone."""
        if not isinstance(error, QueueFull):
            return False
        now = self._gateway.clock()
        self._full_since = self._full_since or now
        if now - self._full_since > PATIENCE_SECONDS:
            return False
        self._put_off, self._part_lines = error, max(lines // 2, 1)
        return True

    async def _remember(self, part: SubmittedPart) -> None:
        await self._progress.change(lambda job: job.parts.append(part))

    async def _collect(self, part: SubmittedPart) -> None:
        numbers = set(part.numbers)
        waiting = self._progress.waiting(part.numbers[0], part.numbers[-1])
        lines = {str(line.number): line async for line in waiting if line.number in numbers}
        why = "the provider's batch ended without it"
        try:
            await self._retrying(partial(self._download, part, lines), self._may_yet_be_collected)
            self._full_since, self._part_lines = None, min(2 * self._part_lines, PART_LINES)
        except CallError as error:
            why, lines = error.message, {} if self._try_later(error, len(lines)) else lines
        for line in lines.values():
            await self._progress.add(unsent(line, "batch_failed", why))
        await self._progress.change(lambda job: job.parts.remove(part))

    async def _download(self, part: SubmittedPart, lines: dict[str, JobLine]) -> None:
        """Takes each line out of `lines` as its result comes."""
        gateway = self._gateway
        target = gateway.registry.target(part.target)
        vendor, pause, cancelled = vendor_for(target, gateway), 0.1, False
        while (paths := await vendor.result_paths(part.id)) is None:
            if self._progress.job.status == "cancelling" and not cancelled:
                cancelled = await self._cancel(vendor, part)
            await asyncio.sleep(pause := min(pause * 2, gateway.config.batch.poll))
        for path in paths:
            async for outcome in vendor.outcomes(path):
                if line := lines.pop(outcome.name, None):
                    await self._deliver(line, target, outcome)

    async def _cancel(self, vendor: Vendor, part: SubmittedPart) -> bool:
        """A refusal must not cost us the results: the batch may just have ended."""
        try:
            await vendor.cancel(part.id)
        except Refused as error:
            log.warning(
                "batch %s: the provider did not cancel %s: %s", self._progress.job.id, part.id, error.for_log
            )
            return False
        return True

    async def _deliver(self, line: JobLine, target: Target, outcome: VendorResult) -> None:
        gateway, job, call_id = self._gateway, self._progress.job, ""
        recorded = partial(gateway.dispatcher.through, partial(self._replay, target, outcome))
        try:
            request = request_for(gateway, job, line)
            call_id = request.call.record.id
            result = await perform(gateway, line, request, recorded)
        except CallError as error:
            result = refused(line, call_id, error)
        except Exception:  # noqa: BLE001 (`crashed` logs it)
            result = crashed(job, line)
        await self._progress.add(result)

    @asynccontextmanager
    async def _replay(self, target: Target, outcome: VendorResult, request: Request) -> AsyncIterator[Answer]:
        """A handler that gives what the provider gave, so that the line has an ordinary record."""
        attempt = target.attempt("primary", 0)
        request.call.record.attempts.append(attempt)
        api, meter = target.api_for(request), Meter(request, attempt)
        if outcome.status != 200:
            meter.close(error := classify(read_error(api, outcome.status, [], outcome.body)))
            raise error
        if request.call.embeds:
            usage = Usage(input_tokens=count(msgspec.json.decode(outcome.body).get("usage"), "prompt_tokens"))
            frames = Frames(api, outcome.body, [usage], final=True, unary=True)
        else:
            frames = read_unary(api, target.quirks, outcome.body)
        meter.see(frames)
        meter.close(None)
        full_price = await self._gateway.prices.cost_once_loaded(target.name, attempt.usage)
        attempt.cost_usd = full_price and full_price * DISCOUNT
        yield note_ownership(request, only(frames), self._owners)

    def _may_yet_be_collected(self, error: CallError, waited: float) -> bool:
        """The results are paid for, so even a refused key is worth waiting out: somebody may replace it."""
        locked_out = error.status in (401, 403) and self._progress.job.status != "cancelling"
        return _is_passing(error, waited) or (locked_out and waited < PATIENCE_SECONDS)

    async def _retrying(
        self,
        step: Callable[[], Awaitable[T]],
        worth_waiting: Callable[[CallError, float], bool],
        tries: float = math.inf,
    ) -> T:
        pause, failing_since = 0.5, None
        while True:
            try:
                return await step()
            except CallError as error:
                failing_since = failing_since or self._gateway.clock()
                if (tries := tries - 1) <= 0 or not worth_waiting(
                    error, self._gateway.clock() - failing_since
                ):
                    raise
                log.warning(
                    "batch %s: trying again after: %s", self._progress.job.id, error.for_log, extra=ONCE
                )
                await asyncio.sleep(pause := min(pause * 2, self._gateway.config.batch.poll))


def _is_passing(error: CallError, waited: float) -> bool:
    return error.status >= 500 or error.status in (408, 409, 429)


def _embedding_inputs(line: JobLine) -> int:
    """`input` is a text, a list of texts, one text's token ids, or a list of those."""
    if line.endpoint != EMBEDDINGS:
        return 0
    given = line.body.get("input")
    return len(given) if isinstance(given, list) and given and not isinstance(given[0], int) else 1
