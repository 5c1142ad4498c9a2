"""An answer that no client streams is read to its end first, so that another target can still take over."""

import asyncio
from collections import deque
from typing import Self

from headstart.core.events import Batch
from headstart.core.handler import Answer

MAX_HELD_BYTES = 8 << 20  # more is relayed, so that it cannot fill the memory


class Holdback:
    """Also the answer: first what it held, then the rest."""

    def __init__(self, answer: Answer, watched: asyncio.Event) -> None:
        self._answer, self._watched = answer, watched
        self._held: deque[Batch] = deque()
        # A task, since a client that joins must get what is held without waiting for the read under way.
        self._reading = asyncio.create_task(self._read())

    async def fill(self) -> None:
        """Wait until the answer is complete or watched. Raises if it breaks before that."""
        watching = asyncio.create_task(self._watched.wait())
        try:
            await asyncio.wait([self._reading, watching], return_when=asyncio.FIRST_COMPLETED)
        finally:
            watching.cancel()
        if self._reading.done():
            self._reading.result()

    async def close(self) -> None:
        self._reading.cancel()
        await asyncio.gather(self._reading, return_exceptions=True)  # whoever read on has had its error

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Batch:
        if not self._held:
            await self._reading
        return self._held.popleft() if self._held else await anext(self._answer)

    async def _read(self) -> None:
        size = 0
        async for batch in self._answer:
            self._held.append(batch)
            size += len(batch.raw)
            if batch.final or size > MAX_HELD_BYTES or self._watched.is_set():
                return
