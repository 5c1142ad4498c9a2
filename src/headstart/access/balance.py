"""The arithmetic of one key's limits. `redis_counters.py` has the same in Lua; tests run both."""

from typing import Literal, Protocol

from msgspec import Struct

from headstart.access.key import Key

MINUTE = 60
HOLD_SECONDS = 3600  # what a killed worker held is freed once the key has rested this long


class Claim(Struct, frozen=True):
    tokens: int
    dollars: float


class Denial(Struct, frozen=True):
    limit: Literal["rpm", "tpm", "held", "spent"]
    wait: float = 0.0


class CountersDown(Exception):
    """The shared counters cannot be reached."""


class Counters(Protocol):
    """Every key's balance, changed atomically for all workers. Both methods may raise `CountersDown`."""

    async def reserve(self, key: Key, claim: Claim) -> Denial | None: ...

    async def settle(self, key: Key, claim: Claim, used: Claim) -> None: ...


class Balance(Struct):
    """Requests and tokens fill buckets that hold a minute's worth and drain evenly."""

    requests: float = 0.0
    tokens: float = 0.0
    spent: float = 0.0
    held: float = 0.0
    at: float = 0.0

    def reserve(self, key: Key, claim: Claim, now: float) -> Denial | None:
        self._drain(key, now)
        self.spent = max(self.spent, key.spent)  # the database remembers what counters may forget
        if key.spend_limit is not None and self.spent + claim.dollars > key.spend_limit:
            return Denial("spent")
        if key.spend_limit is not None and self.spent + self.held + claim.dollars > key.spend_limit:
            return Denial("held", 1.0)
        if key.rpm and (over := self.requests + 1 - key.rpm) > 0:
            return Denial("rpm", over / key.rpm * MINUTE)
        # A call larger than the whole bucket passes when the bucket is empty.
        if key.tpm and (over := self.tokens + min(claim.tokens, key.tpm) - key.tpm) > 0:
            return Denial("tpm", over / key.tpm * MINUTE)
        self.requests += 1
        self.tokens += claim.tokens
        self.held += claim.dollars
        return None

    def settle(self, key: Key, claim: Claim, used: Claim, now: float) -> None:
        self._drain(key, now)
        self.tokens = max(0.0, self.tokens + used.tokens - claim.tokens)
        self.held = max(0.0, self.held - claim.dollars)
        self.spent += used.dollars

    def _drain(self, key: Key, now: float) -> None:
        rested, self.at = max(0.0, now - self.at), max(now, self.at)
        self.requests = max(0.0, self.requests - rested * key.rpm / MINUTE) if key.rpm else 0.0
        self.tokens = max(0.0, self.tokens - rested * key.tpm / MINUTE) if key.tpm else 0.0
        if rested > HOLD_SECONDS:
            self.held = 0.0
