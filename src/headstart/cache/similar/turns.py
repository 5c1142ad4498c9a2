"""Taking turns at the embedder, newest first: under overload, oldest first would make every lookup late."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager


class NewestFirst:
    def __init__(self, room: int) -> None:
        self._room = room
        self._waiting: deque[asyncio.Future[None]] = deque()
        self._taken = False

    @property
    def behind(self) -> bool:
        return bool(self._waiting)

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        """When more are waiting than there is room for, the oldest is cancelled."""
        if self._taken:
            await self._wait()
        self._taken = True
        try:
            yield
        finally:
            self._pass_on()

    async def _wait(self) -> None:
        waiter = asyncio.get_running_loop().create_future()
        self._waiting.append(waiter)
        if len(self._waiting) > self._room:
            self._waiting.popleft().cancel()
        try:
            await waiter
        except asyncio.CancelledError:
            if not waiter.cancelled():  # the turn had just come
                self._pass_on()
            raise

    def _pass_on(self) -> None:
        while self._waiting:
            if not (waiter := self._waiting.pop()).done():
                waiter.set_result(None)
                return
        self._taken = False
