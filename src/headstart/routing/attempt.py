"""One try at one lane: opened, read up to its first token, relayed, closed."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from typing import Protocol, Self, TypeAlias, TypeVar

from headstart.core.errors import CallError, TimedOut
from headstart.core.events import Batch
from headstart.core.handler import Answer
from headstart.core.record import AttemptRecord, AttemptRole
from headstart.core.request import Request
from headstart.routing.holdback import MAX_HELD_BYTES
from headstart.routing.lane import Lane

T = TypeVar("T")


class Observer(Protocol):
    def answered(self) -> None: ...

    def ended(self, error: BaseException | None) -> None: ...


class Unobserved:
    def __init__(self, record: AttemptRecord) -> None: ...

    def answered(self) -> None: ...

    def ended(self, error: BaseException | None) -> None: ...


Observe: TypeAlias = Callable[[AttemptRecord], Observer]


class Attempt:
    """Once open, it is also the answer: first the frames that it held back, then the rest."""

    _answer: Answer

    def __init__(
        self, lane: Lane, request: Request, role: AttemptRole, patience: float | None, observe: Observe
    ) -> None:
        target, call = lane.target, request.call
        self.lane = lane
        self.started = call.clock()
        self.record = AttemptRecord(
            target=target.name,
            provider=target.provider.name,
            model=target.model,
            region=target.provider.region,
            role=role,
            started_ms=(self.started - call.arrived) * 1000,
        )
        call.record.attempts.append(self.record)
        self._request = request
        self._patience = patience  # seconds allowed until the first token
        self._observer = observe(self.record)
        self._context: AbstractAsyncContextManager[Answer] | None = None
        self._held: deque[Batch] = deque()
        self._missed: TimedOut | None = None
        self._has_token = self._closed = False

    async def open(self, contested: Callable[[], bool]) -> None:
        """Read up to the first token, for as long as another attempt could take over."""
        try:
            context = self.lane.handler(self._request, self.record)
            self._answer = await self._in_time(context.__aenter__())
            self._context, held_bytes = context, 0
            while not self._has_token and contested() and held_bytes < MAX_HELD_BYTES:
                self._held.append(await self._read_opening())
                held_bytes += len(self._held[-1].raw)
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
            failure = self._missed or error
            if isinstance(failure, CallError) and self.record.outcome == "cancelled":
                self.record.outcome = "timeout" if isinstance(failure, TimedOut) else "error"
                self.record.error = failure.message
            self._observer.ended(failure)

    def __aiter__(self) -> Self:
        return self

    def __anext__(self) -> Awaitable[Batch]:
        # Not a coroutine: past the opening, a chunk costs this one call.
        if self._has_token and not self._held:
            return self._answer.__anext__()
        return self._next_opening()

    async def _next_opening(self) -> Batch:
        return self._held.popleft() if self._held else await self._read_opening()

    async def _read_opening(self) -> Batch:
        batch = await self._in_time(anext(self._answer))
        if batch.token or batch.final:
            self._has_token = True
            self._observer.answered()
        return batch

    async def _in_time(self, step: Awaitable[T]) -> T:
        if self._patience is None:
            return await step
        try:
            async with asyncio.timeout(self.started + self._patience - self._request.call.clock()):
                return await step
        except TimeoutError:
            self._missed = TimedOut(f"{self.record.target} gave no first token within {self._patience:g}s")
            raise self._missed from None
