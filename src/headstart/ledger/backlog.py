"""Records on their way to the database, which may be down or full for a while."""

import logging
from collections import deque
from functools import partial
from typing import TYPE_CHECKING

from headstart.ledger.database import Database, DatabaseUnavailable
from headstart.ledger.page import Page

if TYPE_CHECKING:
    from sqlalchemy import Connection

log = logging.getLogger(__name__)

MAX_BYTES = 64 << 20


class Backlog:
    def __init__(self, database: Database, max_bytes: int = MAX_BYTES) -> None:
        self._database = database
        self._room = max_bytes
        self._pages: deque[Page] = deque()
        self._overflowing = False
        self.waiting = 0
        self.dropped = 0

    def add(self, page: Page) -> None:
        if page.size > self._room and self._pages:
            if not self._overflowing:
                log.error("%d records are waiting for the database; newer ones are dropped", self.waiting)
            self._overflowing = True
            self.dropped += len(page.calls)
            return
        self._pages.append(page)
        self._room -= page.size
        self.waiting += len(page.calls)

    async def save(self) -> None:
        """Write the pages that are here now. After `DatabaseUnavailable`, the rest are still here."""
        for page in list(self._pages):
            try:
                await self._database.write(partial(_write, page))
            except DatabaseUnavailable:
                raise
            except Exception:
                log.exception("%d records cannot be stored", len(page.calls))
                self.dropped += len(page.calls)
            self._pages.popleft()
            self._room += page.size
            self.waiting -= len(page.calls)
            self._overflowing = False


def _write(page: Page, connection: "Connection") -> None:
    from headstart.ledger.sql import calls

    calls.write(connection, page)
