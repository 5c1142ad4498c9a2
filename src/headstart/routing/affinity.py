"""Which targets have been sent which prefixes, and so probably have them warm."""

import functools
from collections.abc import Sequence

from msgspec import Struct

from headstart.core.types import Clock
from headstart.wire.fingerprint import BLOCK_BYTES, BYTES_PER_TOKEN, MAX_BLOCKS

_BLOCK_TOKENS = BLOCK_BYTES // BYTES_PER_TOKEN
_GENERATION_ENTRIES = 50_000
_GENERATION_SECONDS = 900.0
_COMMON = 3  # visits, which an entry counts in its two lowest bits; each higher bit is a target
_MOSTLY = 0.75
_LATEST_BLOCKS = 32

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
        holders = (young.get(blocks[0]) or old.get(blocks[0], 0)) >> 2
        for depth in _depths(len(blocks)):
            if found == holders:
                break
            entry = young.get(block := blocks[depth - 1]) or old.get(block)
            if not entry or not (new := entry >> 2 & ~found):
                continue
            if not found:
                warmth.binding = entry & _COMMON < _COMMON or depth >= _MOSTLY * len(blocks)
            found |= new
            while new:
                warmth.tokens[(new & -new).bit_length() - 1] = depth * _BLOCK_TOKENS
                new &= new - 1
        return warmth

    def remember(self, blocks: Sequence[int], target: int) -> None:
        young, old, bit = self._young, self._old, 4 << target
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
