"""Reading the start of an answer before deciding to pass it on."""

from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from typing import Self

from headstart.core.events import Batch
from headstart.core.handler import Answer

MAX_OPENING_BYTES = 1 << 20  # a longer opening is passed on, so that it cannot fill the memory


class Resumed:
    """The whole answer again: what was held back, and then the rest."""

    def __init__(self, held: Iterable[Batch], rest: Answer) -> None:
        self.held, self._rest = deque(held), rest

    async def hold(self, until: Callable[[Batch], bool], max_bytes: int = MAX_OPENING_BYTES) -> None:
        """Hold back more, up to a batch that `until` accepts or the last one."""
        size = 0
        async for batch in self._rest:
            self.held.append(batch)
            size += len(batch.raw)
            if batch.final or until(batch) or size > max_bytes:
                return

    def __aiter__(self) -> Self:
        return self

    def __anext__(self) -> Awaitable[Batch]:
        # Not a coroutine: past what was held, a chunk costs this one call.
        return self._next_held() if self.held else self._rest.__anext__()

    async def _next_held(self) -> Batch:
        return self.held.popleft()


async def until_first_token(answer: Answer) -> list[Batch]:
    opening = Resumed((), answer)
    await opening.hold(until=lambda batch: batch.token)
    return list(opening.held)
