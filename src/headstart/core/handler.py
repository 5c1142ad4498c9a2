"""The one interface. A provider is a handler, and so is each lever, wrapping the next."""

from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager
from typing import TypeAlias

from headstart.core.events import Batch
from headstart.core.record import AttemptRecord
from headstart.core.request import Request

# Ends after its final batch, or raises a `CallError`: never anything in between.
Answer: TypeAlias = AsyncIterator[Batch]

# Leaving the context closes whatever is still open upstream.
Handler: TypeAlias = Callable[[Request], AbstractAsyncContextManager[Answer]]

# The same below the race, where each try at a target has a record of its own to fill.
AttemptHandler: TypeAlias = Callable[[Request, AttemptRecord], AbstractAsyncContextManager[Answer]]


async def only(batch: Batch) -> Answer:
    """An answer that comes all at once."""
    yield batch


async def collect(handler: Handler, request: Request) -> list[Batch]:
    async with handler(request) as answer:
        return [batch async for batch in answer]
