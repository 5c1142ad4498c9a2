"""The real router in front of simulated targets, on a clock that jumps to the next timer."""

import asyncio
import functools
import itertools
import re
import selectors
from collections.abc import Callable, Coroutine, Iterable, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass, field

from msgspec.structs import replace

from headstart.config.load import parse_config
from headstart.core.errors import CallError
from headstart.core.events import Frames, Text, Usage
from headstart.core.record import AttemptRecord, CallRecord
from headstart.core.request import Request
from headstart.prompt.tokens import Estimate
from headstart.providers.meter import Meter
from headstart.routing.admission import ConcurrencyLimit, ConcurrencyLimiter
from headstart.routing.backend import Backend
from headstart.routing.router import Router
from headstart.routing.stats.registry import StatsRegistry
from headstart.routing.sticky import StickyRouting, StickyTable
from tests.support.calls import make_request, make_services, make_target


class VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        self._now = 0.0
        selector = selectors.SelectSelector()
        selector.select = self._jump
        super().__init__(selector)

    def time(self):
        return self._now

    def _jump(self, seconds):
        if seconds is None:
            raise RuntimeError("every task is waiting, and no timer is set")
        self._now += seconds
        return []


def in_virtual_time(work: Coroutine):
    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        return runner.run(work)


def virtual(function):
    """Make a coroutine function into a plain one that runs in virtual time."""

    @functools.wraps(function)
    def run(*args, **kwargs):
        return in_virtual_time(function(*args, **kwargs))

    return run


@dataclass
class Simulated:
    """A target. `ttft` is seconds, or a function of the request that gives them or raises a `CallError`."""

    ttft: float | Callable[[Request], float] = 0.1
    tokens: int = 1
    speed: float = 100.0
    cached: int = 0
    thinking: float = 0.0  # seconds of reasoning between the first token and the first visible one
    reasoning_tokens: int = 0  # billed as output, on top of `tokens`
    error: CallError | None = None  # raised in place of the first token
    settings: dict = field(default_factory=dict)
    tiers: dict = field(default_factory=dict)  # each paid tier's `ttft`
    open: int = 0

    @asynccontextmanager
    async def __call__(self, request, attempt):
        meter, error = Meter(request, attempt), None
        attempt.streamed = meter.asked_for_stream = request.stream or request.needs_stream
        self.open += 1
        try:
            async with aclosing(self._answer(request, meter, attempt)) as answer:
                yield answer
        except BaseException as raised:
            error = raised
            raise
        finally:
            self.open -= 1
            meter.close(error)

    def length(self, request):
        return self.tokens

    async def _answer(self, request, meter, attempt):
        ttft, streamed = self.tiers.get(attempt.tier, self.ttft), attempt.streamed
        wait = ttft(request) if callable(ttft) else ttft
        tokens = self.length(request)
        meter.sending()
        usage = Usage(
            input_tokens=Estimate(request).likely,
            cached_tokens=self.cached,
            output_tokens=tokens + self.reasoning_tokens,
            reasoning_tokens=self.reasoning_tokens,
        )
        steps = [(wait, False)] * bool(self.thinking) + [(self.thinking or wait, True)]
        steps += [((tokens - 1) / self.speed, True)] * (tokens > 1)
        if not streamed:
            steps = [(sum(seconds for seconds, _ in steps), True)]
        for number, (seconds, visible) in enumerate(steps, 1):
            await asyncio.sleep(seconds)
            if self.error:
                raise self.error
            final = number == len(steps)
            batch = Frames("chat", b"", [Text("x"), usage], True, visible, final, unary=not streamed)
            meter.see(batch)
            yield batch


class World:
    """One route, given as the lines of its table, over targets and fallbacks named `sim/NAME`."""

    def __init__(
        self,
        targets: Mapping[str, Callable],
        settings: str = "",
        services=None,
        registry=None,
        fallbacks=None,
    ):
        self.services = services or make_services()
        self.registry = registry or StatsRegistry(self.services)
        backends = [self._backend(name, handler, False) for name, handler in targets.items()]
        backends += [self._backend(name, handler, True) for name, handler in (fallbacks or {}).items()]
        equals, spares = ([f"sim/{name}" for name in names or ()] for names in (targets, fallbacks))
        table = f"[routes.route]\ntargets = {equals}\nfallbacks = {spares}\n{settings}"
        self.route, sticky = parse_config(table).routes["route"], StickyRouting(StickyTable(self.services))
        self.router = Router(self.route, backends, sticky, self.registry, self.services)

    def _backend(self, name, handler, fallback):
        target = make_target(f"sim/{name}", **getattr(handler, "settings", {}))
        if target.settings.max_concurrency:
            handler = ConcurrencyLimit(handler, ConcurrencyLimiter(target, self.services.clock))
        return Backend(target, handler, fallback)

    def request(self, prompt="Hello", *, stream=True, options=None, **record) -> Request:
        """`prompt` is the user's text, or the messages. `options` are fields of `CallOptions`."""
        messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        request = make_request({"model": "route", "stream": stream, "messages": messages}, **record)
        if options:
            request.call.options = replace(request.call.options, **options)
        request.call.record.time = self.services.clock()
        return request

    async def call(self, prompt="Hello", **options) -> CallRecord:
        return await self.send(self.request(prompt, **options))

    async def send(self, request: Request) -> CallRecord:
        call, record = request.call, request.call.record
        try:
            async with self.router(request) as answer:
                async for batch in answer:
                    if batch.visible and record.ttft_ms is None:
                        record.ttft_ms = call.elapsed_ms()
        except CallError as error:
            record.outcome, record.status, record.error = "error", error.status, error.message
        else:
            record.outcome = "ok"
            record.model = next(attempt.model for attempt in record.attempts if attempt.outcome == "ok")
        record.total_ms = call.elapsed_ms()
        return record

    async def in_turn(self, calls: int, **options) -> list[CallRecord]:
        return [await self.call(**options) for _ in range(calls)]

    async def arriving(
        self, gaps: Iterable[float], prompts: Iterable[str] | None = None, **options
    ) -> list[CallRecord]:
        """Each call arrives after its gap, whether or not earlier ones have ended."""
        tasks, prompts = [], iter(prompts or ())
        for gap in gaps:
            if gap:
                await asyncio.sleep(gap)
            tasks.append(asyncio.create_task(self.call(next(prompts, "Hello"), **options)))
        return await asyncio.gather(*tasks)


def percentile(values: Iterable[float], level: float) -> float:
    ordered = sorted(values)
    return ordered[min(len(ordered) - 1, int(level * len(ordered)))]


def ttft(records: Sequence[CallRecord], level: float) -> float:
    return percentile((record.ttft_ms / 1000 for record in records), level)


def extra(records: Sequence[CallRecord]) -> float:
    return sum(len(record.attempts) - 1 for record in records) / len(records)


def rescues(record: CallRecord) -> list[AttemptRecord]:
    """A call's further attempts that did not start when its plan had a hedge."""
    planned = [int(ms) for ms in re.findall(r"at (\d+) ms", record.routing.plan)]
    return [each for each in record.attempts[1:] if all(abs(each.started_ms - ms) > 1 for ms in planned)]


def left_alone(record: CallRecord) -> float:
    """The seconds for which a call waited on its first attempt only."""
    return (record.attempts[1].started_ms if len(record.attempts) > 1 else record.ttft_ms) / 1000


def peak_share(records: Sequence[CallRecord], *, with_rescues: bool) -> float:
    """Of extra attempts to calls, as both have added up at any moment."""
    starts = sorted(
        (record.time + attempt.started_ms / 1000, place > 0)
        for record in records
        for place, attempt in enumerate(record.attempts)
        if with_rescues or not (place and attempt in rescues(record))
    )
    extras = itertools.accumulate(is_extra for _, is_extra in starts)
    return max(count / (started - count) for started, count in enumerate(extras, 1))


def first_choice(records: Sequence[CallRecord], name: str) -> float:
    return sum(record.attempts[0].model == name for record in records) / len(records)
