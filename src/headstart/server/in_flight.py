"""The calls that this worker is serving: a bound on their number, and an end to them when it stops."""

import asyncio
from contextlib import suppress

from aiohttp import web
from aiohttp.typedefs import Handler

from headstart.core.errors import RateLimited, Unavailable

DRAIN_POLL_SECONDS = 0.05


class InFlight:
    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[object] | None] = set()
        self.cut_short: Unavailable | None = None  # once set, the cause of every cancellation

    async def serve(self, handler: Handler, request: web.Request, limit: int) -> web.StreamResponse:
        if len(self._tasks) >= limit:
            raise RateLimited(f"{limit} calls are already in flight (server.max_calls)", retry_after=1)
        self._tasks.add(task := asyncio.current_task())
        try:
            return await handler(request)
        except asyncio.CancelledError:
            if self.cut_short:
                raise self.cut_short from None
            raise
        finally:
            self._tasks.discard(task)

    async def drain(self, seconds: float) -> None:
        """Give them that long to finish, and then end them with an error."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while self._tasks:  # noqa: ASYNC110 (an event would cost every call, for this one use)
                    await asyncio.sleep(DRAIN_POLL_SECONDS)
        self.cut_short = Unavailable("the gateway is stopping")
        for task in filter(None, self._tasks):
            task.cancel()
