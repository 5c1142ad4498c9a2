"""A lookup that missed its time limit goes on beside the provider's call, and can still win."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

from headstart.cache.entry import Entry
from headstart.cache.join import Reader
from headstart.cache.replay import Replays
from headstart.core.handler import Answer
from headstart.core.request import Request


@asynccontextmanager
async def unless_overtaken(
    request: Request,
    reader: Reader,
    lookup: asyncio.Future[Any],
    hit: Callable[[], Entry | None],
    replays: Replays,
) -> AsyncIterator[Answer]:
    """The provider's answer, unless `lookup` ends in a `hit` before its first token.

    Until that is known, the provider's opening frames wait in the reader.
    """
    call, flight = request.call, reader.flight
    phases, began = dict(call.record.phases), call.clock()
    try:
        entry = hit() if await flight.beaten_by(lookup) else None
    except BaseException:
        await flight.leave(reader)
        raise
    if entry is None:
        async with reader as answer:
            yield answer
        return

    await flight.leave(reader)
    record = call.record
    record.phases, record.prefix = phases, None  # what other levers did meanwhile held nothing up
    call.spent("cache", began)
    wasted = 0.0
    for attempt in record.attempts:
        wasted += flight.prices.cost(attempt.target, attempt.usage) or 0.0
        if attempt.outcome == "cancelled":
            attempt.outcome = "lost"
    yield replays.replay(request, entry, "similar", wasted)
