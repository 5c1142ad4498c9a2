"""The levers' store, in the SQL database."""

import asyncio
import logging
import time
from collections import Counter
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from headstart.ledger.database import Database, DatabaseUnavailable, Work

if TYPE_CHECKING:
    from sqlalchemy import Connection

log = logging.getLogger(__name__)

T = TypeVar("T")

# Seconds. A lookup is on a call's path; a whole space, or anything just after start-up, may take longer.
LOOKUP_WAIT, REMOTE_LOOKUP_WAIT, LONG_WAIT, LOCAL_SPACE_WAIT = 0.5, 0.1, 5.0, 60.0
REST = 2.0  # how long a database that failed is left alone
MAX_UNWRITTEN_BYTES = 32 << 20
_TRIM_SLACK = 0.05  # trimming reads a whole index, so it frees this much of the bound in advance


class Entry(NamedTuple):
    value: bytes
    written: float
    expires: float | None

    def live(self, now: float) -> bool:
        return self.expires is None or self.expires > now


class SqlStore:
    def __init__(self, database: Database, changed: asyncio.Event) -> None:
        self._database = database
        self._changed = changed
        self._unwritten: dict[tuple[str, str], Entry] = {}  # reads see these too
        self._unwritten_bytes = 0
        self._bounds: dict[str, int] = {}
        self._room: Counter[str] = Counter()  # bytes that a space can surely take before it needs trimming
        self._born_empty = not database.exists()
        self._opening_until = time.monotonic() + LONG_WAIT
        self._resting_until = 0.0

    async def get(self, space: str, key: str) -> bytes | None:
        now = time.time()
        if entry := self._unwritten.get((space, key)):
            return entry.value if entry.live(now) else None

        def read(connection: "Connection") -> bytes | None:
            from headstart.ledger.sql import entries

            return entries.get(connection, space, key, now)

        return await self._read(read, REMOTE_LOOKUP_WAIT if self._database.url else LOOKUP_WAIT)

    async def items(self, space: str) -> list[tuple[str, bytes]]:
        """Oldest first."""
        now = time.time()

        def read(connection: "Connection") -> dict[str, bytes]:
            from headstart.ledger.sql import entries

            return entries.items(connection, space, now)

        unwritten = {key: entry for (where, key), entry in self._unwritten.items() if where == space}
        stored = await self._read(read, LONG_WAIT if self._database.url else LOCAL_SPACE_WAIT) or {}
        older = [(key, value) for key, value in stored.items() if key not in unwritten]
        return older + [(key, entry.value) for key, entry in unwritten.items() if entry.live(now)]

    def put(self, space: str, key: str, value: bytes, ttl: float | None = None) -> None:
        now = time.time()
        self._forget((space, key))
        self._unwritten[space, key] = Entry(value, now, None if ttl is None else now + ttl)
        self._unwritten_bytes += len(value)
        while self._unwritten_bytes > MAX_UNWRITTEN_BYTES and len(self._unwritten) > 1:
            self._forget(next(iter(self._unwritten)))
        self._changed.set()

    async def delete(self, space: str, key: str | None = None) -> int:
        doomed = [name for name in self._unwritten if name[0] == space and key in (None, name[1])]
        unwritten = {name: self._unwritten[name] for name in doomed}
        for name in doomed:
            self._forget(name)

        def write(connection: "Connection") -> int:
            from headstart.ledger.sql import entries

            if unwritten:  # so that an entry which is in both places counts once
                entries.put(connection, unwritten)
            return entries.delete(connection, space, key, time.time())

        try:
            async with asyncio.timeout(LONG_WAIT):
                return await self._database.write(write)
        except (DatabaseUnavailable, TimeoutError) as error:
            log.warning("stored entries of %r were not deleted: %r", space, error)
            return len(doomed)

    def bound(self, space: str, max_bytes: int) -> None:
        self._bounds[space] = max_bytes
        self._room[space] = 0

    async def save(self) -> None:
        """Write what has been put. The ledger calls this; it raises `DatabaseUnavailable`."""
        saving = dict(self._unwritten)
        if not saving:
            return
        for (space, _), entry in saving.items():
            self._room[space] -= len(entry.value)
        full = {space: bound for space, bound in self._bounds.items() if self._room[space] < 0}

        def write(connection: "Connection") -> None:
            from headstart.ledger.sql import entries

            entries.put(connection, saving)
            for space, bound in full.items():
                entries.trim(connection, space, int(bound * (1 - _TRIM_SLACK)))

        try:
            await self._database.write(write)
        except DatabaseUnavailable:
            raise
        except Exception:
            log.exception("%d entries cannot be stored", len(saving))
        for space, bound in full.items():
            self._room[space] = int(bound * _TRIM_SLACK)
        for name, entry in saving.items():
            if self._unwritten.get(name) is entry:
                self._forget(name)

    def _forget(self, name: tuple[str, str]) -> None:
        if entry := self._unwritten.pop(name, None):
            self._unwritten_bytes -= len(entry.value)

    async def _read(self, work: Work[T], wait: float) -> T | None:
        now, opened = time.monotonic(), self._database.opened
        if now < self._resting_until or (self._born_empty and not opened):
            return None
        if not opened and not self._database.url:
            wait = max(wait, self._opening_until - now)  # what was cached before a restart is worth it
        try:
            async with asyncio.timeout(wait):
                return await self._database.read(work)
        except (DatabaseUnavailable, TimeoutError) as error:
            if opened:  # else it is still opening, or the ledger has said why it cannot
                log.warning("the store reads as empty for now: %s", str(error) or "the database is slow")
            self._resting_until = time.monotonic() + (REST if opened else REMOTE_LOOKUP_WAIT)
            return None
