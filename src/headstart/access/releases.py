"""Giving back what calls still hold of counters that went out of reach under them."""

import asyncio
from collections import deque

from headstart.access.balance import Claim, Counters, CountersDown
from headstart.access.key import Key
from headstart.core.tasks import Tasks

RETRY_SECONDS = 0.25


class Releases:
    def __init__(self, counters: Counters) -> None:
        self._counters = counters
        self._waiting: deque[tuple[Key, Claim]] = deque()  # at most the calls that an outage found in flight
        self._tasks = Tasks()

    def add(self, key: Key, claim: Claim) -> None:
        self._waiting.append((key, claim))
        if len(self._waiting) == 1:
            self._tasks.spawn(self._release_all())

    async def close(self) -> None:
        await self._tasks.close()

    async def _release_all(self) -> None:
        while self._waiting:
            key, claim = self._waiting[0]
            try:
                # Its tokens drain by themselves, and what it spent comes to the counters from the database.
                await self._counters.settle(key, claim, used=Claim(claim.tokens, 0.0))
            except CountersDown:
                await asyncio.sleep(RETRY_SECONDS)
            else:
                self._waiting.popleft()
