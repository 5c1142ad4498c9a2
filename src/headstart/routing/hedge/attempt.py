"""One attempt in a race: it sends the request to one backend, and enforces the first-token timeout."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from typing import Self, TypeAlias, TypeVar

from headstart.core.errors import CallError, TimedOut
from headstart.core.events import Frames
from headstart.core.handler import Answer, PeekedStream, Relay, Sink, peek, relay
from headstart.core.record import AttemptRecord, AttemptRole
from headstart.core.request import Request
from headstart.routing.backend import Backend
from headstart.routing.stats.target_stats import AttemptObserver

T = TypeVar("T")

Observe: TypeAlias = Callable[[AttemptRecord, Request], AttemptObserver]


class Attempt(Relay):
    """One try at one backend, with its record. It can iterate over the backend's answer."""

    _upstream: Answer

    def __init__(
        self,
        backend: Backend,
        request: Request,
        role: AttemptRole,
        tier: str | None,
        first_token: float | None,
        observe: Observe,
    ) -> None:
        call = request.call
        self.backend = backend
        self.started = call.clock()
        self.record = backend.target.attempt(role, (self.started - call.arrived) * 1000, tier)
        call.record.attempts.append(self.record)
        self._request = request
        self._first_token = first_token  # seconds allowed
        self._observer = observe(self.record, request)
        self._context: AbstractAsyncContextManager[Answer] | None = None
        self._timed_out: TimedOut | None = None
        self._has_token = self._closed = False

    async def open(self, contested: Callable[[], bool]) -> Answer:
        """Hold the answer back up to its first token, for as long as another attempt could take over."""
        try:
            context = self.backend.handler(self._request, self.record)
            self._upstream = answer = await self._in_time(context.__aenter__())
            self._context = context
            if not contested():
                return self
            # The layers below have usually read the first frames, to see the provider's headers.
            if not (isinstance(answer, PeekedStream) and answer.held):
                self._upstream = answer = await self._in_time(peek(answer))
            if not _begins(answer.held[-1]):
                await self._in_time(answer.hold(until=lambda frames: frames.token or not contested()))
            if not _begins(answer.held[-1]):
                return self
            self._observer.answered()
            return answer
        except BaseException as error:
            await self.close(error)
            raise

    async def close(self, error: BaseException | None) -> None:
        if self._closed:
            return
        self._closed = True
        try:
            if self._context:
                await self._context.__aexit__(type(error) if error else None, error, None)
        finally:
            failure = self._timed_out or error
            note_failure(self.record, failure)
            self._observer.ended(failure)

    def relay_to(self, sink: Sink) -> None:
        if self._has_token:
            relay(self._upstream, sink)

    def __aiter__(self) -> Self:
        return self

    def __anext__(self) -> Awaitable[Frames]:
        # Not a coroutine: past the first token, a chunk costs this one call.
        return self._upstream.__anext__() if self._has_token else self._next_before_token()

    async def _next_before_token(self) -> Frames:
        frames = await self._in_time(anext(self._upstream))
        if _begins(frames):
            self._has_token = True
            self._observer.answered()
        return frames

    def _in_time(self, step: Awaitable[T]) -> Awaitable[T]:
        return step if self._first_token is None else self._within(self._first_token, step)

    async def _within(self, allowed: float, step: Awaitable[T]) -> T:
        try:
            async with asyncio.timeout(self.started + allowed - self._request.call.clock()):
                return await step
        except TimeoutError:
            message = f"{self.record.target} gave no first token within {allowed:g}s"
            self._timed_out = TimedOut(message, reason="timed out before its first token")
            raise self._timed_out from None


def _begins(frames: Frames) -> bool:
    return frames.token or frames.final


def note_failure(attempt: AttemptRecord, error: BaseException | None) -> None:
    """Record a failure that the provider's meter did not see, such as a full queue."""
    if isinstance(error, CallError) and attempt.outcome == "cancelled":
        attempt.fail(error)
