"""Keeps every gateway key in memory, in step with the database, and saves what each has spent.

A copy on disk lets the gateway start at once, even while its database is down.
"""

import asyncio
import logging
import secrets
import time
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Self

import msgspec

from headstart.access.keys import Charge, Key, digest_of
from headstart.core.errors import DatabaseUnavailable
from headstart.core.files import Stamp, stamp_of, write_whole
from headstart.core.tasks import Tasks
from headstart.storage.database import Database

if TYPE_CHECKING:
    from sqlalchemy import Connection

log = logging.getLogger(__name__)

REFRESH_SECONDS = 0.5
OVERDUE_SECONDS = 2.0  # without an answer, after which a database server counts as out of reach


class Keyring:
    """Looks keys up by secret or by name without waiting, and refreshes them in the background."""

    def __init__(self, data_dir: Path, database: Database) -> None:
        self._copy, self._database = data_dir / "keys.json", database
        # An empty copy opens the gateway to all, so it counts only for the database that it came from.
        self._receipt = data_dir / f"keys-read-{digest_of(database.url or '')[:16]}"
        self.known = not database.url  # false while there may be keys that this machine has never read
        self._awaited = False  # the log has said that calls wait for the keys
        self._by_name: dict[str, Key] = {}
        self._by_digest: dict[str, Key] = {}
        self._copied: list[Key] | None = None
        self._unsent: defaultdict[str, float] = defaultdict(float)
        self._charge = Charge(secrets.token_hex(8), 0, {})  # holds its dollars until the database confirms it
        self._stamp: Stamp | None = None
        self._refreshing = asyncio.Lock()
        self._fresh_until = 0.0

    @classmethod
    @asynccontextmanager
    async def open(cls, data_dir: Path, database: Database) -> AsyncIterator[Self]:
        keyring, tasks = cls(data_dir, database), Tasks()
        keyring._read_copy()
        if database.url or (database.exists() and keyring._copied is None):
            await keyring.refresh()
        if not keyring.known:
            keyring._awaited = True
            log.warning("every call gets a 503 until the database answers, since the keys are in it")
        tasks.every(REFRESH_SECONDS, keyring._refresh_if_stale)
        try:
            yield keyring
        finally:
            await tasks.close()
            if keyring._owes or keyring._refreshing.locked():
                await keyring.refresh()

    @property
    def required(self) -> bool:
        """Revoked keys count: revoking the last one must not open the gateway to all."""
        return bool(self._by_name)

    @property
    def cut_off(self) -> bool:
        """Whether the database server is out of reach, so that other machines' spend cannot be read."""
        return self._database.url is not None and time.monotonic() > self._fresh_until

    @property
    def worker(self) -> str:
        return self._charge.worker

    def find(self, secret: str) -> Key | None:
        key = self.issued(secret)
        return key if key and key.active else None

    def issued(self, secret: str) -> Key | None:
        """Even if it is revoked or has expired, so that its holder can be told which."""
        return self._by_digest.get(digest_of(secret))

    def names(self) -> list[str]:
        return sorted(self._by_name)

    def named(self, name: str) -> Key | None:
        """With what it has spent that the database has yet to learn of."""
        key, unsaved = self._by_name.get(name), self.unsaved(name)
        key = key.as_of(time.time()) if key and key.renews else key
        return msgspec.structs.replace(key, spent=key.spent + unsaved) if key and unsaved else key

    def unsaved(self, name: str) -> float:
        return self._unsent.get(name, 0) + self._charge.dollars.get(name, 0)

    def charge(self, name: str, dollars: float) -> None:
        self._unsent[name] += dollars

    async def refresh(self) -> None:
        """Save what has been spent, and read what others have changed."""
        await asyncio.shield(self._refresh_in_turn())

    @property
    def _owes(self) -> bool:
        return bool(self._unsent or self._charge.dollars)

    async def _refresh_if_stale(self) -> None:
        """On one machine every change also replaces the copy, and looking at that is far cheaper."""
        stamp = None if self._database.url else await asyncio.to_thread(stamp_of, self._copy)
        if self._owes or stamp is None or stamp != self._stamp:
            self._stamp = stamp
            await self.refresh()

    async def _refresh_in_turn(self) -> None:
        async with self._refreshing:  # or an older reading could replace a newer one
            try:
                if self._charge.dollars:  # it may have arrived, so it goes again unchanged
                    await self._refresh()
                self._charge = Charge(self._charge.worker, self._charge.number + 1, dict(self._unsent))
                self._unsent.clear()
                await self._refresh()
            except DatabaseUnavailable as error:
                log.debug("keys stay as they were: %s", error)  # the ledger reports the outage
                self._stamp, self._fresh_until = None, 0.0
            else:
                self._fresh_until = time.monotonic() + OVERDUE_SECONDS

    async def _refresh(self) -> None:
        charge, known = self._charge, self._copied or []
        keys = [] if charge.dollars else await self._database.read(_read)
        if charge.dollars or (known and not keys):
            keys = await self._database.write(lambda connection: _save_and_read(connection, known, charge))
        self._charge = msgspec.structs.replace(charge, dollars={})
        self._index(keys)
        if keys != self._copied or not self.known:
            if self._awaited:
                log.warning("the database has answered, so calls are served")
            self._copied, self.known, self._awaited = keys, True, False
            await asyncio.to_thread(self._write_copy, keys)

    def _index(self, keys: list[Key]) -> None:
        self._by_name = {key.name: key for key in keys}
        self._by_digest = {key.digest: key for key in keys}

    def _read_copy(self) -> None:
        try:
            self._copied = msgspec.json.decode(self._copy.read_bytes(), type=list[Key])
        except (OSError, msgspec.DecodeError) as error:
            log.debug("no copy of the keys; asking the database: %s", error)
        else:
            self._index(self._copied)
            self.known = bool(self._copied) or not self._database.url or self._receipt.exists()

    def _write_copy(self, keys: list[Key]) -> None:
        try:
            self._copy.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_whole(self._copy, msgspec.json.encode(keys))
            if self._database.url:
                self._receipt.touch()
        except OSError as error:
            log.warning("cannot write %s: %s", self._copy, error.strerror)


def _read(connection: "Connection") -> list[Key]:
    from headstart.access import table

    return table.all_keys(connection)


def _save_and_read(connection: "Connection", known: list[Key], charge: Charge) -> list[Key]:
    from headstart.access import table

    if known and table.is_empty(connection):  # keys are never deleted, so the database is a new one
        log.warning("the database has no keys: it gets those in the data folder's keys.json")
        for key in known:
            table.add(connection, key)
    table.apply(connection, charge)
    return table.all_keys(connection)
