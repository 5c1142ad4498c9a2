"""The race: try lanes in order, and start the next on a failure or when a head start runs out."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import TracebackType

from headstart.core.errors import CallError
from headstart.core.record import AttemptRole
from headstart.core.request import Request
from headstart.routing.attempt import Attempt, Observe
from headstart.routing.lane import Lane


@dataclass(slots=True)
class Plan:
    request: Request
    lanes: Sequence[Lane]  # best first; a lane that is alone is hedged with itself
    observe: Observe
    first_token: float | None = None  # seconds allowed to each attempt
    head_starts: Sequence[float] = ()  # seconds that each attempt in turn has before the next joins it
    may_hedge: Callable[[], bool] = lambda: True  # asked, and paid for, when a hedge falls due


class Race:
    """Entering gives the winner; leaving closes every attempt.

    A racing attempt has a task of its own up to its first token. From there the caller reads it directly.
    """

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._call = plan.request.call
        self._waiting = deque(plan.lanes)
        self._head_starts = iter(plan.head_starts)
        self._hedge_at: float | None = None
        self._running: dict[asyncio.Task[CallError | None], Attempt] = {}
        self._winner: Attempt | None = None

    async def __aenter__(self) -> Attempt:
        try:
            return await (self._side_by_side() if self._plan.head_starts else self._in_turn())
        except BaseException as error:
            await self._close(error)
            raise

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        await self._close(error)

    async def _in_turn(self) -> Attempt:
        attempt = self._next("primary")
        while error := await self._run(attempt):
            if not self._goes_on_after(error):
                raise error
            attempt = self._next("fallback")
        return attempt

    async def _side_by_side(self) -> Attempt:
        self._start("primary")
        while True:
            pause = None if self._hedge_at is None else self._hedge_at - self._call.clock()
            done, _ = await asyncio.wait(self._running, timeout=pause, return_when=asyncio.FIRST_COMPLETED)
            if self._winner:
                return self._winner
            if not done:
                self._hedge()
            for task in [task for task in self._running if task in done]:
                del self._running[task]
                if error := task.result():
                    self._replace(error)

    def _replace(self, error: CallError) -> None:
        goes_on = self._goes_on_after(error)
        if goes_on and self._running:
            self._hedge()
        elif goes_on:
            self._start("fallback")
        elif not self._running:
            raise error

    def _hedge(self) -> None:
        self._hedge_at = None
        if self._plan.may_hedge():
            self._start("hedge")

    def _start(self, role: AttemptRole) -> None:
        attempt, head_start = self._next(role), next(self._head_starts, None)
        self._running[asyncio.create_task(self._run(attempt))] = attempt
        self._hedge_at = None if head_start is None else attempt.started + head_start

    def _next(self, role: AttemptRole) -> Attempt:
        plan = self._plan
        lane = self._waiting.popleft() if self._waiting else plan.lanes[0]
        return Attempt(lane, plan.request, role, plan.first_token, plan.observe)

    async def _run(self, attempt: Attempt) -> CallError | None:
        try:
            await attempt.open(self._contested)
        except CallError as error:
            return error
        # No await from here on, so there cannot be two winners.
        self._winner = attempt
        for task, other in self._running.items():
            if other is not attempt and task.cancel():
                other.record.outcome = "lost"
        return None

    def _contested(self) -> bool:
        return bool(self._waiting) or self._hedge_at is not None or len(self._running) > 1

    def _goes_on_after(self, error: CallError) -> bool:
        """Whether a lane is left to try. Attempts that are already running run on either way."""
        deadline = self._call.deadline
        if not error.retryable or (deadline is not None and self._call.clock() >= deadline):
            self._waiting.clear()
            self._hedge_at = None
        return bool(self._waiting)

    async def _close(self, error: BaseException | None) -> None:
        unfinished = [task for task in self._running if not task.done()]
        for task in unfinished:
            if not task.cancelling():
                task.cancel()
        try:
            if self._winner:
                await self._winner.close(error)
            if unfinished:
                await asyncio.wait(unfinished)
        finally:
            for task, attempt in self._running.items():
                if task.cancelled():  # before its first step, it may be, with no chance to close
                    await attempt.close(None)
