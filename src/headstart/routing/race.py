"""The race: try lanes in order, start the next on a failure or when a head start runs out."""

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
    head_starts: Sequence[float] = ()  # seconds from the latest start to each hedge
    may_hedge: Callable[[], bool] = lambda: True  # asked, and paid for, when a hedge falls due


class Race:
    """Entering gives the winner; leaving closes every attempt."""

    def __init__(self, plan: Plan) -> None:
        self._call = plan.request.call
        self._plan = plan
        self._waiting = deque(plan.lanes)
        self._head_starts = deque(plan.head_starts)
        self._running: dict[asyncio.Task[Attempt], Attempt] = {}
        self._hedge_at = 0.0
        self._winner: Attempt | None = None

    async def __aenter__(self) -> Attempt:
        try:
            return await (self._side_by_side() if self._head_starts else self._in_turn())
        except BaseException as error:
            await self._close(error)
            raise

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        await self._close(error)

    async def _in_turn(self) -> Attempt:
        role: AttemptRole = "primary"
        while True:
            try:
                return await self._run(self._next(role))
            except CallError as error:
                if not self._goes_on_after(error):
                    raise
            role = "fallback"

    async def _side_by_side(self) -> Attempt:
        self._start("primary")
        while self._winner is None:
            done, _ = await asyncio.wait(
                self._running, timeout=self._until_hedge(), return_when=asyncio.FIRST_COMPLETED
            )
            for task in [task for task in self._running if task in done]:
                self._settle(task)
            if not done and self._winner is None:
                self._hedge()
        return self._winner

    def _settle(self, task: asyncio.Task[Attempt]) -> None:
        if self._winner:
            return
        del self._running[task]
        try:
            task.result()
        except CallError as error:
            if not self._goes_on_after(error):
                if not self._running:
                    raise
            elif not self._running:
                self._start("fallback")
            elif self._plan.may_hedge():
                self._start("hedge")

    def _hedge(self) -> None:
        self._head_starts.popleft()
        if self._plan.may_hedge():
            self._start("hedge")
        else:
            self._head_starts.clear()

    def _until_hedge(self) -> float | None:
        return self._hedge_at - self._call.clock() if self._head_starts else None

    def _start(self, role: AttemptRole) -> None:
        attempt = self._next(role)
        self._running[asyncio.create_task(self._run(attempt))] = attempt
        if self._head_starts:
            self._hedge_at = attempt.started + self._head_starts[0]

    def _next(self, role: AttemptRole) -> Attempt:
        lane = self._waiting.popleft() if self._waiting else self._plan.lanes[0]
        if not self._waiting and len(self._plan.lanes) > 1:
            self._head_starts.clear()
        return Attempt(lane, self._plan.request, role, self._plan.first_token, self._plan.observe)

    async def _run(self, attempt: Attempt) -> Attempt:
        await attempt.open(self._contested)
        self._winner = attempt
        for task, other in self._running.items():
            if other is not attempt and task.cancel():
                other.record.outcome = "lost"
        return attempt

    def _contested(self) -> bool:
        return bool(self._waiting or self._head_starts) or len(self._running) > 1

    def _goes_on_after(self, error: CallError) -> bool:
        """Whether a lane is left to try. Attempts that are already running run on either way."""
        call = self._call
        if not error.retryable or (call.deadline is not None and call.clock() >= call.deadline):
            self._waiting.clear()
        if not self._waiting:
            self._head_starts.clear()
        return bool(self._waiting)

    async def _close(self, error: BaseException | None) -> None:
        for task in self._running:
            if not task.cancelling():
                task.cancel()
        try:
            if self._winner:
                await self._winner.close(error)
        finally:
            if self._running:
                await asyncio.gather(*self._running, return_exceptions=True)
            for attempt in self._running.values():
                await attempt.close(None)  # a task cancelled before its first step cannot do this itself
