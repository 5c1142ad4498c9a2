"""Choosing the one process that has a duty: running the schedules and alerts, or one batch job."""

import fcntl
import logging
import secrets
import time
from pathlib import Path
from typing import IO, TYPE_CHECKING

from headstart.ledger.database import Database, DatabaseUnavailable

if TYPE_CHECKING:
    from sqlalchemy import Connection

log = logging.getLogger(__name__)

RENEW_SECONDS = 1.0
LEASE_SECONDS = 10.0
_MARGIN_SECONDS = 2.0  # a leader steps down this long before another may step up, for clocks that differ


class FileLeader:
    """Among the workers of one machine: whoever holds a lock, which the system frees if the holder dies."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self._lock: IO[str] | None = None
        self._holding = False

    def leads(self) -> bool:
        return self._holding

    async def renew(self) -> None:
        if self._holding:
            return
        try:
            self._file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._lock = self._lock or self._file.open("a")
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            log.debug("not the leader: %s", error)
        else:
            self._holding = True

    async def resign(self) -> None:
        self._holding = False
        if self._lock:
            self._lock.close()


class LeaseLeader:
    """Among machines: whoever keeps renewing a lease in the database."""

    def __init__(self, database: Database, duty: str) -> None:
        self._database, self._duty = database, duty
        self._name = secrets.token_hex(8)
        self._until = 0.0

    def leads(self) -> bool:
        return time.monotonic() < self._until

    async def renew(self) -> None:
        asked = time.monotonic()
        if await self._claim(LEASE_SECONDS):
            self._until = asked + LEASE_SECONDS - _MARGIN_SECONDS

    async def resign(self) -> None:
        if self.leads():
            self._until = 0.0
            await self._claim(0)

    async def _claim(self, seconds: float) -> bool:
        def work(connection: "Connection") -> str:
            from headstart.cluster.claims import claim

            return claim(connection, self._duty, self._name, seconds)

        try:
            return await self._database.write_urgently(work) == self._name
        except DatabaseUnavailable as error:
            log.debug("the lease was not renewed: %s", error)  # the ledger reports the outage
            return False


def leader_of(duty: str, data_dir: Path, database: Database) -> FileLeader | LeaseLeader:
    return LeaseLeader(database, duty) if database.url else FileLeader(data_dir / "locks" / duty)
