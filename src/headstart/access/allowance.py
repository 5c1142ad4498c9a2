"""What a worker lets a limited key use while the shared counters are out of reach."""

import math
import time

import msgspec

from headstart.access.balance import Balance, Claim, Denial
from headstart.access.key import Key

SHARE = 0.1  # of the key's rates, and of what it had left to spend when the outage began


class LocalAllowance:
    def __init__(self) -> None:
        self._shares: dict[str, tuple[Key, Balance]] = {}

    async def reserve(self, key: Key, claim: Claim) -> Denial | None:
        share, balance = self._share(key)
        denial = balance.reserve(share, claim, time.time())
        # Only the allowance is used up; the key may still have money once the counters are back.
        return Denial("held", 1.0) if denial and denial.limit == "spent" else denial

    async def settle(self, key: Key, claim: Claim, used: Claim) -> None:
        share, balance = self._share(key)
        balance.settle(share, claim, used, time.time())

    def _share(self, key: Key) -> tuple[Key, Balance]:
        if key.name not in self._shares:
            share = msgspec.structs.replace(
                key,
                rpm=key.rpm and math.ceil(key.rpm * SHARE),
                tpm=key.tpm and math.ceil(key.tpm * SHARE),
                spend_limit=key.spend_limit and (key.spend_limit - key.spent) * SHARE,
                spent=0.0,
            )
            self._shares[key.name] = share, Balance()
        return self._shares[key.name]
