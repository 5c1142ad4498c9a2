"""One try at one lane: opened, read up to its first token, relayed, closed."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from typing import Self, TypeVar

from headstart.core.errors import TimedOut
from headstart.core.events import Batch
from headstart.core.handler import Answer
from headstart.core.record import AttemptRecord, AttemptRole
from headstart.core.request import Request
from headstart.routing.lane import Lane

T = TypeVar("T")


class Attempt:
    """Once open, it is also the answer: first the frames that it held back, then the rest."""

    _answer: Answer

    def __init__(self, lane: Lane, request: Request, role: AttemptRole, patience: float | None) -> None:
        target, call = lane.target, request.call
        self.lane = lane
        self.record = AttemptRecord(
            target=target.name,
            provider=target.provider.name,
            model=target.model,
            region=target.provider.region,
            role=role,
            started_ms=call.elapsed_ms(),
        )
        call.record.attempts.append(self.record)
        self.started = call.clock()
        self.lost = False
        self._request = request
        self._patience = patience  # seconds allowed until the first token
        self._missed: TimedOut | None = None
        self._has_token = False
        self._held: deque[Batch] = deque()
        self._exits = AsyncExitStack()

    async def open(self, contested: Callable[[], bool]) -> None:
        """Read up to the first token, for as long as another attempt could take over."""
        try:
            opening = self.lane.handler(self._request, self.record)
            self._answer = await self._in_time(self._exits.enter_async_context(opening))
            while not self._has_token and contested():
                self._held.append(await self._read_opening())
        except BaseException as error:
            await self.close(error)
            raise

    async def close(self, error: BaseException | None) -> None:
        try:
            await self._exits.__aexit__(error and type(error), error, None)
        finally:
            if self._missed:
                self.record.outcome, self.record.error = "timeout", self._missed.message
            elif self.lost and self.record.outcome == "cancelled":
                self.record.outcome = "lost"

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
        self._has_token = batch.token or batch.final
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
