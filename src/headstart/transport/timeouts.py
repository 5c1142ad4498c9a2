"""The deadline and the stall timeout of a stream, with one timer for all its reads."""

import asyncio
import math

from headstart.core.errors import TimedOut
from headstart.core.interrupt import Interrupt
from headstart.core.types import Clock

_TICK = 0.001  # a timer is no more exact


class StreamTimeout(Interrupt):
    """Enter it around each wait. The wait raises `TimedOut` at the deadline, or once a stall has lasted."""

    __slots__ = ("_clock", "_deadline", "_stall", "_timer", "progressed_at")

    def __init__(self, clock: Clock, deadline: float | None, stall: float | None = None) -> None:
        super().__init__()
        self._clock, self._stall = clock, stall or math.inf
        self._deadline = math.inf if deadline is None else deadline
        self.progressed_at = math.inf  # when the stall that may be under way began; never, until it is set
        self._timer: asyncio.TimerHandle | None = None

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def __enter__(self) -> None:
        if self._timer is None:
            self._arm()
        self.task = asyncio.current_task(self._loop)

    def _arm(self) -> None:
        """Set the timer for when a stall could be over at the soonest, or raise if the time is up."""
        now, stalls_at = self._clock(), self.progressed_at + self._stall
        if stalls_at < self._deadline and stalls_at <= now:
            message = f"the stream stalled: no output for {self._stall:g} s (timeouts.stall)"
            raise TimedOut(message, reason="timed out (timeouts.stall)")
        if self._deadline <= now:
            raise TimedOut("the call ran out of time (timeouts.total)", reason="timed out (timeouts.total)")
        if (left := min(self._deadline - now, stalls_at - now, self._stall)) < math.inf:
            self._timer = self._loop.call_later(max(left, _TICK), self._on_timer)

    def _on_timer(self) -> None:
        self._timer = None
        if self.task:
            try:
                self._arm()
            except TimedOut as error:
                self.stop(error)
