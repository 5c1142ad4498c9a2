"""What a request's `Cache-Control` header allows."""

import functools
import math
import time

from msgspec import Struct

from headstart.cache.entry import Entry


class Directives(Struct, frozen=True):
    max_age: float = math.inf  # seconds; `no-cache` is an age of zero
    store: bool = True

    def accept(self, entry: Entry | None) -> Entry | None:
        return (
            entry
            if entry and (self.max_age == math.inf or time.time() - entry.asked <= self.max_age)
            else None
        )


@functools.lru_cache(64)
def directives(header: str) -> Directives:
    written = dict(part.strip().partition("=")[::2] for part in header.lower().split(","))
    age = "0" if "no-cache" in written else written.get("max-age", "").strip('"')
    return Directives(float(age) if age.isdecimal() else math.inf, "no-store" not in written)
