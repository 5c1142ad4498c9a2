"""Which scores are safe to serve, learned from how often a cached answer agreed with a fresh one.

Put the comparisons in order of falling score, and let the i-th be wrong with unknown probability p(i),
independently. With k(n) wrong among the first n, exp((1 - 1/e) * sum(p) - k(n)) is a supermartingale, so by
Ville's inequality, with probability 1 - d and for every n at once,

    p(1) + ... + p(n) <= (k(n) + ln(1/d)) / (1 - 1/e).

As it holds for every n, the cut-off may be chosen after looking: it is safe where the right side is at most
n * max_wrong. The risk d is divided among the several scores, so that the best of them may be chosen too.
"""

import math
from collections.abc import Sequence

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

RISK = 0.05
_EXPECTED_WRONG = 200  # the window holds as many comparisons as would, at the bound, have this many wrong
_MAX_WINDOW = 50_000
_REVIEW_EVERY = 16  # comparisons


class Cutoff(Struct, frozen=True):
    score: int  # which one
    least: float
    support: int  # comparisons at or above it


class Evidence:
    def __init__(self, max_wrong: float, rows: NDArray[np.float32]) -> None:
        """A row for each comparison, oldest first: its scores, then 1 if the answers disagreed."""
        self._max_wrong = max_wrong
        self._window = min(math.ceil(_EXPECTED_WRONG / max_wrong), _MAX_WINDOW)
        self._rows = rows
        self._new: list[list[float]] = []
        self._suspicion = 0.0
        self.cutoff: Cutoff | None = None
        self._review()

    @property
    def suspicious(self) -> bool:
        """An audit has failed lately, and too few have passed since."""
        return self._suspicion > 0

    @property
    def refuted(self) -> bool:
        """Audits are failing so often that the traffic is no longer what the evidence came from."""
        return self._suspicion > 2 * math.log(1 / RISK)

    def allows(self, scores: Sequence[float]) -> bool:
        return self.cutoff is not None and scores[self.cutoff.score] >= self.cutoff.least

    def add(self, scores: Sequence[float], agreed: bool) -> None:
        failed_audit = False
        if self.allows(scores):
            self._weigh_audit(agreed)
            failed_audit = not agreed
        self._new.append([*scores, not agreed])
        if failed_audit or len(self._new) >= _REVIEW_EVERY:
            self._review()

    def rows(self) -> NDArray[np.float32]:
        new = np.array(self._new, np.float32).reshape(-1, self._rows.shape[1])
        return np.concatenate([self._rows, new])[-self._window :]

    def _weigh_audit(self, agreed: bool) -> None:
        """Page's cumulative sum, of the log odds that far more are wrong than allowed."""
        allowed, feared = self._max_wrong, math.sqrt(self._max_wrong)
        odds = (1 - feared) / (1 - allowed) if agreed else feared / allowed
        self._suspicion = max(self._suspicion + math.log(odds), 0.0)

    def _review(self) -> None:
        self._rows, self._new = self.rows(), []
        scores = range(self._rows.shape[1] - 1)
        safe = [cutoff for score in scores if (cutoff := self._lowest_safe(score, RISK / len(scores)))]
        self.cutoff = max(safe, key=lambda cutoff: cutoff.support, default=None)

    def _lowest_safe(self, score: int, risk: float) -> Cutoff | None:
        order = np.argsort(-self._rows[:, score])
        scores, wrong = self._rows[order, score], np.cumsum(self._rows[order, -1])
        count = np.arange(1, len(order) + 1)
        safe = (wrong + math.log(1 / risk)) / (1 - 1 / math.e) <= count * self._max_wrong
        safe[:-1] &= scores[:-1] > scores[1:]  # a cut-off cannot part equal scores
        if not safe.any():
            return None
        # Room left under the bound is not spent on a last stretch that is plainly unreliable.
        worth = np.where(safe, count * math.sqrt(self._max_wrong) - wrong, -np.inf)
        last = int(worth.argmax())
        return Cutoff(score, float(scores[last]), last + 1)
