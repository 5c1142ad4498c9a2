"""Looking at how an answer opens before deciding to pass it on."""

from collections.abc import Sequence

from headstart.core.events import Batch
from headstart.core.handler import Answer

MAX_HELD_BYTES = 1 << 20  # a longer opening is passed on, so that it cannot fill the memory


async def until_first_token(answer: Answer) -> list[Batch]:
    opening, size = [], 0
    async for batch in answer:
        opening.append(batch)
        size += len(batch.raw)
        if batch.token or batch.final or size > MAX_HELD_BYTES:
            break
    return opening


class Resumed:
    """The whole answer again: what was held back, and then the rest."""

    def __init__(self, held: Sequence[Batch], rest: Answer) -> None:
        self._held, self._rest = list(reversed(held)), rest

    def __aiter__(self) -> Answer:
        return self

    async def __anext__(self) -> Batch:
        return self._held.pop() if self._held else await anext(self._rest)
