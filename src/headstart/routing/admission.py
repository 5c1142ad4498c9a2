"""A target's concurrency limit: a bounded queue, in which interactive calls go first."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Awaitable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Self, TypeVar

from headstart.core.errors import RateLimited, TimedOut
from headstart.core.events import Batch
from headstart.core.handler import Answer, AttemptHandler
from headstart.core.record import AttemptRecord
from headstart.core.request import Request
from headstart.core.types import Clock
from headstart.providers.target import Target

T = TypeVar("T")

DEFAULT_QUEUE = 100
_TURN_MEMORY = 10  # turns over which their length is averaged, for `retry-after`


class Turn:
    """One attempt's claim on a slot: waiting, then holding it."""

    def __init__(self, background: bool) -> None:
        self.background = background
        self.granted = asyncio.Event()
        self.since = 0.0  # when it was granted
        self.displaced: RateLimited | None = None
        self._step: asyncio.Timeout | None = None

    def displace(self, reason: RateLimited) -> None:
        self.displaced = reason
        if self._step:
            self._step.reschedule(0)

    async def unless_displaced(self, step: Awaitable[T]) -> T:
        # A timeout is asyncio's way to interrupt one await without cancelling its task.
        try:
            async with asyncio.timeout(0 if self.displaced else None) as self._step:
                return await step
        except TimeoutError:
            if self.displaced:
                raise self.displaced from None
            raise
        finally:
            self._step = None


class Gate:
    """One for each target, whichever routes lead to it."""

    def __init__(self, target: Target, clock: Clock) -> None:
        settings = target.settings
        self._name = target.name
        self._clock = clock
        self._slots = settings.max_concurrency or 1
        self._max_queue = DEFAULT_QUEUE if settings.max_queue is None else settings.max_queue
        self._holders: list[Turn] = []  # oldest first
        self._interactive: deque[Turn] = deque()
        self._background: deque[Turn] = deque()
        self._usual_turn = 1.0  # seconds

    def join(self, background: bool) -> Turn:
        """Take a slot or a place in the queue, or refuse at once. Every turn must `leave`."""
        turn = Turn(background)
        if len(self._holders) < self._slots:
            self._grant(turn)
        elif background:
            self._enqueue(turn, self._background)
        elif displaced := self._youngest_background():
            displaced.displace(self._refusal("gave this background call's slot to an interactive one"))
            self._interactive.append(turn)
        else:
            self._enqueue(turn, self._interactive)
        return turn

    def leave(self, turn: Turn) -> None:
        if not turn.granted.is_set():
            (self._background if turn.background else self._interactive).remove(turn)
            return
        self._holders.remove(turn)
        self._usual_turn += (self._clock() - turn.since - self._usual_turn) / _TURN_MEMORY
        if queue := self._interactive or self._background:
            self._grant(queue.popleft())

    def _grant(self, turn: Turn) -> None:
        turn.since = self._clock()
        turn.granted.set()
        self._holders.append(turn)

    def _enqueue(self, turn: Turn, queue: deque[Turn]) -> None:
        # Each priority has the bound to itself, so that a batch job cannot fill the queue for everyone.
        if len(queue) >= self._max_queue:
            raise self._refusal(f"has all {self._slots} slots taken and its queue of {self._max_queue} full")
        queue.append(turn)

    def _youngest_background(self) -> Turn | None:
        """The holder with the least work to lose."""
        return next(
            (turn for turn in reversed(self._holders) if turn.background and not turn.displaced), None
        )

    def _refusal(self, why: str) -> RateLimited:
        return RateLimited(f"{self._name} {why}", retry_after=max(1.0, self._usual_turn / self._slots))


class Admitted:
    def __init__(self, inner: AttemptHandler, gate: Gate) -> None:
        self._inner = inner
        self._gate = gate

    @asynccontextmanager
    async def __call__(self, request: Request, attempt: AttemptRecord) -> AsyncIterator[Answer]:
        turn = self._gate.join(request.background)
        async with AsyncExitStack() as exits:
            exits.callback(self._gate.leave, turn)
            if not turn.granted.is_set():
                await _wait(turn, request, attempt)
            opening = exits.enter_async_context(self._inner(request, attempt))
            if turn.background:
                yield _Displaceable(await turn.unless_displaced(opening), turn)
            else:
                yield await opening


class _Displaceable:
    """An answer that fails as soon as its slot is wanted."""

    def __init__(self, answer: Answer, turn: Turn) -> None:
        self._answer = answer
        self._turn = turn

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Batch:
        return await self._turn.unless_displaced(anext(self._answer))


async def _wait(turn: Turn, request: Request, attempt: AttemptRecord) -> None:
    call = request.call
    began = call.clock()
    try:
        async with asyncio.timeout(None if call.deadline is None else call.deadline - began):
            await turn.granted.wait()
    except TimeoutError:
        raise TimedOut(f"the call's time ran out in the queue for {attempt.target}") from None
    finally:
        attempt.queue_ms = attempt.duration_ms = (call.clock() - began) * 1000
