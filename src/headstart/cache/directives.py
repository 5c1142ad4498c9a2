"""What a request's `Cache-Control` header allows."""

import functools
import math
import time

from msgspec import Struct

from headstart.cache.entry import Entry


class Directives(Struct, frozen=True):
    max_age: float  # seconds; `no-cache` is an age of zero
    store: bool

    @property
    def reuse(self) -> bool:
        return self.max_age > 0

    def accept(self, entry: Entry | None) -> Entry | None:
        return entry if entry and self.reuse and time.time() - entry.asked <= self.max_age else None


@functools.lru_cache(64)
def directives(header: str) -> Directives:
    parts = [part.partition("=") for part in header.lower().split(",")]
    written = {name.strip(): value.strip('" ') for name, _, value in parts}
    age = "0" if "no-cache" in written else written.get("max-age", "")
    return Directives(float(age) if age.isdecimal() else math.inf, "no-store" not in written)
