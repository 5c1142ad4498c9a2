"""Whether one setting is faster than another by more than the noise."""

import math
import statistics
from collections.abc import Sequence
from typing import Self

from msgspec import Struct

MIN_ROUNDS = 3
WORTHWHILE = 1.03  # a smaller gain is not worth a line of configuration, however steady

_STUDENT_95 = (12.71, 4.30, 3.18, 2.78, 2.57, 2.45, 2.36, 2.31, 2.26)  # from one degree of freedom


class Gain(Struct, frozen=True):
    """A speed-up and its 95% interval."""

    ratio: float
    low: float
    high: float
    rounds: int

    @classmethod
    def of(cls, ratios: Sequence[float]) -> Self:
        """From two or more rounds. Each ratio is of runs made side by side, so that drift cancels."""
        logs = [math.log(ratio) for ratio in ratios]
        student = _STUDENT_95[min(len(logs) - 1, len(_STUDENT_95)) - 1]
        mean, margin = statistics.fmean(logs), student * statistics.stdev(logs) / math.sqrt(len(logs))
        return cls(math.exp(mean), math.exp(mean - margin), math.exp(mean + margin), len(logs))

    @property
    def real(self) -> bool:
        return self.rounds >= MIN_ROUNDS and self.low > 1 and self.ratio >= WORTHWHILE

    @property
    def settled(self) -> bool:
        """More rounds would not change the verdict."""
        return self.rounds >= MIN_ROUNDS and (self.low > WORTHWHILE or self.high < WORTHWHILE)

    def __str__(self) -> str:
        return f"{self.ratio:.2f}x ({self.low:.2f} to {self.high:.2f})"
