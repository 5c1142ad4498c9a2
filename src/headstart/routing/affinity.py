"""Which targets have been sent which prefixes, and so probably have them warm."""

import functools
from collections.abc import Sequence

from msgspec import Struct

from headstart.core.types import Clock
from headstart.wire.fingerprint import BLOCK_BYTES, BYTES_PER_TOKEN, MAX_BLOCKS

_BLOCK_TOKENS = BLOCK_BYTES // BYTES_PER_TOKEN
_GENERATION_ENTRIES = 50_000
_GENERATION_SECONDS = 900.0
_MOSTLY = 0.75  # of a prompt: so long a prefix binds it, however common
_LATEST_BLOCKS = 32  # a conversation's last turn is looked for this far from the end

# An entry is an int, to keep it small: a count of visits in the lowest bits, then a bit for each target.
_VISIT_BITS = 2
_COMMON = (1 << _VISIT_BITS) - 1  # visits, at which the count stops

# Only these depths, four to an octave, and a prompt's last block are kept: 25 entries for 128 KB.
_MILESTONES = [
    depth for depth in range(1, MAX_BLOCKS + 1) if depth % (1 << max(0, depth.bit_length() - 3)) == 0
]


class Warmth(Struct, gc=False):
    tokens: list[int]  # that each target has warm
    # False for a common opening, such as a system prompt, before much that is new. That is worth
    # having warm everywhere: following it would send every conversation to one target.
    binding: bool = False


class Affinity:
    """Two generations: an entry that is not used again is forgotten at the second turnover."""

    def __init__(self, targets: int, clock: Clock) -> None:
        self._targets = targets
        self._clock = clock
        self._young: dict[int, int] = {}
        self._old: dict[int, int] = {}
        self._born = clock()

    def look_up(self, blocks: Sequence[int]) -> Warmth:
        self._age()
        warmth, found = Warmth([0] * self._targets), 0
        young, old = self._young, self._old
        # Whoever had any of the prefix had its first block, so the search ends when those are found.
        holders = (young.get(blocks[0]) or old.get(blocks[0], 0)) >> _VISIT_BITS
        for depth in _depths(len(blocks)):
            if found == holders:
                break
            entry = young.get(block := blocks[depth - 1]) or old.get(block)
            if not entry or not (new := entry >> _VISIT_BITS & ~found):
                continue
            if not found:
                warmth.binding = entry & _COMMON < _COMMON or depth >= _MOSTLY * len(blocks)
            found |= new
            while new:
                target = new.bit_length() - 1
                warmth.tokens[target] = depth * _BLOCK_TOKENS
                new ^= 1 << target
        return warmth

    def remember(self, blocks: Sequence[int], target: int) -> None:
        young, old, bit = self._young, self._old, 1 << (_VISIT_BITS + target)
        for depth in _MILESTONES:
            block = blocks[min(depth, len(blocks)) - 1]
            entry = young.get(block) or old.get(block, 0)
            young[block] = (entry | bit) + (entry & _COMMON < _COMMON)
            if depth >= len(blocks):
                return

    def _age(self) -> None:
        age = self._clock() - self._born
        if age > _GENERATION_SECONDS or len(self._young) > _GENERATION_ENTRIES:
            self._old = self._young if age < 2 * _GENERATION_SECONDS else {}
            self._young, self._born = {}, self._clock()


@functools.lru_cache(maxsize=256)
def _depths(blocks: int) -> list[int]:
    """Where to look, deepest first: wherever the turn before may have ended, then at milestones."""
    latest = range(blocks, max(0, blocks - _LATEST_BLOCKS), -1)
    return [*latest, *[depth for depth in reversed(_MILESTONES) if depth < latest[-1]]]
