"""Stored answers: this worker's memory, in front of the store that all workers share."""

import time
from typing import TypeVar

import msgspec

from headstart.cache.entry import Entry
from headstart.core.recent import Recent
from headstart.core.services import Store

T = TypeVar("T")

_BOOKKEEPING_BYTES = 200  # for each entry in memory


class Answers:
    def __init__(self, space: str, ttl: float, max_size: int, store: Store) -> None:
        self.purged = 0.0  # nothing asked for before this time is served, even if it is written later
        self.ttl = ttl
        self.indexes: list[str] = []  # other spaces that hold something under the same keys, and go with them
        self._space, self._max_size, self._store = space, max_size, store
        self._memory: Recent[str, bytes] = Recent(max_size)  # encoded: smaller, and no work for the GC
        store.bound(space, max_size)

    @property
    def oldest(self) -> float:
        """The time after which a request must have arrived for its answer to be served."""
        return max(time.time() - self.ttl, self.purged)

    def in_memory(self, key: str) -> Entry | None:
        return self._live(self._memory.get(key))

    async def get(self, key: str) -> Entry | None:
        return self.in_memory(key) or await self.reread(key)

    async def reread(self, key: str) -> Entry | None:
        """The newer of the store's entry and the one in memory."""
        memory, stored = self._memory, await self._store.get(self._space, key)
        held, entry = self.in_memory(key), self._live(stored)
        if stored is None or entry is None or (held and held.asked >= entry.asked):
            return held
        # Into the memory as it was: a purge during the read must not be undone.
        self._hold(memory, key, stored)
        return entry

    def put(self, entry: Entry) -> None:
        encoded = msgspec.msgpack.encode(entry)
        if len(encoded) + _BOOKKEEPING_BYTES <= self._max_size and entry.asked > self.oldest:
            self._hold(self._memory, entry.key, encoded)
            self._store.put(self._space, entry.key, encoded, self.ttl)

    async def delete(self, key: str | None) -> int:
        for space in self.indexes:
            await self._store.delete(space, key)
        return await self._store.delete(self._space, key)

    def forget(self) -> None:
        """Empty the memory, so that only what is still in the store is served."""
        self._memory = Recent(self._max_size)

    def _hold(self, memory: Recent[str, bytes], key: str, encoded: bytes) -> None:
        memory.forget_while(lambda held: self._live(held) is None)  # or expired answers would fill it
        memory.put(key, encoded, len(encoded) + _BOOKKEEPING_BYTES)

    def _live(self, encoded: bytes | None) -> Entry | None:
        entry = decoded(encoded, Entry)
        return entry if entry and entry.asked > self.oldest else None


def decoded(stored: bytes | None, kind: type[T]) -> T | None:
    """What another version wrote in a format of its own reads as absent."""
    try:
        return msgspec.msgpack.decode(stored, type=kind) if stored else None
    except msgspec.DecodeError:
        return None
