"""Purges, and the notice through which one reaches the memory of every worker."""

import logging
import time
from collections.abc import Sequence

import msgspec
from msgspec import Struct

from headstart.cache.answers import Answers, decoded
from headstart.core.errors import Unavailable
from headstart.core.services import Services

log = logging.getLogger(__name__)

POLL_SECONDS = 0.5
SPREAD_SECONDS = 3 * POLL_SECONDS  # time for a notice to be written, and then read by all
_SPACE = "cache-purges"


class _Notice(Struct, array_like=True, tag=1):  # the tag is the format's version
    posted: float = 0.0
    everything_before: float = 0.0


class Purges:
    def __init__(self, route: str, stored: Sequence[Answers], services: Services) -> None:
        self._route = route
        self._stored = stored
        self._store = services.store
        self._notice = _Notice()
        services.tasks.spawn(self._poll())
        services.tasks.every(POLL_SECONDS, self._poll)

    async def purge(self, entry: str | None) -> int:
        """Remove one answer or all of the route's, and say how many went."""
        await self._poll()
        everything_before = self._notice.everything_before if entry else time.time()
        try:
            removed = sum([await answers.delete(entry) for answers in self._stored])
        except Unavailable as error:
            if entry:
                raise
            log.warning("route %s is purged by its notice alone: %s", self._route, error)
            removed = 0
        self._apply(_Notice(time.time(), everything_before))
        self._store.put(_SPACE, self._route, msgspec.msgpack.encode(self._notice))
        return removed

    async def _poll(self) -> None:
        notice = decoded(await self._store.get(_SPACE, self._route), _Notice)
        if notice and notice.posted > self._notice.posted:
            self._apply(notice)

    def _apply(self, notice: _Notice) -> None:
        self._notice = notice
        for answers in self._stored:
            answers.purged = notice.everything_before
            answers.forget()
