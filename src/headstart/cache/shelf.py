"""Stored answers: this worker's memory, in front of the store that all workers share."""

import time
from collections import OrderedDict
from typing import TypeVar

import msgspec

from headstart.cache.entry import Entry
from headstart.core.services import Store

T = TypeVar("T")

_BOOKKEEPING_BYTES = 200  # for each entry in memory


class Shelf:
    def __init__(self, space: str, ttl: float, max_size: int, store: Store) -> None:
        self.space = space
        self.purged = 0.0  # nothing asked for before this time is served, even if it is written later
        self.ttl = ttl
        self.indexes: list[str] = []  # other spaces that hold something under the same keys, and go with them
        self._max_size = max_size
        self._store = store
        self._memory: OrderedDict[str, bytes] = OrderedDict()  # encoded: smaller, and no work for the GC
        self._size = 0
        self._store.bound(space, max_size)

    @property
    def oldest(self) -> float:
        """The time after which a request must have arrived for its answer to be served."""
        return max(time.time() - self.ttl, self.purged)

    def held(self, key: str) -> Entry | None:
        """From memory alone."""
        entry = self._live(self._memory.get(key))
        if entry:
            self._memory.move_to_end(key)
        return entry

    async def get(self, key: str) -> Entry | None:
        return self.held(key) or await self.reread(key)

    async def reread(self, key: str) -> Entry | None:
        stored = await self._store.get(self.space, key)
        held, entry = self.held(key), self._live(stored)
        if stored is None or entry is None or (held and held.asked >= entry.asked):
            return held
        self._hold(key, stored)
        return entry

    def put(self, entry: Entry) -> None:
        encoded = msgspec.msgpack.encode(entry)
        if len(encoded) + _BOOKKEEPING_BYTES <= self._max_size and entry.asked > self.oldest:
            self._hold(entry.key, encoded)
            self._store.put(self.space, entry.key, encoded, self.ttl)

    async def delete(self, key: str | None) -> int:
        for space in self.indexes:
            await self._store.delete(space, key)
        return await self._store.delete(self.space, key)

    def forget(self) -> None:
        """Empty the memory, so that the store is the judge of what is left."""
        self._memory.clear()
        self._size = 0

    def _live(self, encoded: bytes | None) -> Entry | None:
        entry = decoded(encoded, Entry)
        return entry if entry and entry.asked > self.oldest else None

    def _hold(self, key: str, encoded: bytes) -> None:
        if (replaced := self._memory.pop(key, None)) is not None:
            self._size -= len(replaced) + _BOOKKEEPING_BYTES
        self._memory[key] = encoded
        self._size += len(encoded) + _BOOKKEEPING_BYTES
        while self._size > self._max_size:
            self._size -= len(self._memory.popitem(last=False)[1]) + _BOOKKEEPING_BYTES


def decoded(stored: bytes | None, kind: type[T]) -> T | None:
    """What another version wrote in a format of its own reads as absent."""
    try:
        return msgspec.msgpack.decode(stored, type=kind) if stored else None
    except msgspec.DecodeError:
        return None
