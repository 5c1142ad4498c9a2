"""Sending the odd call to a target other than the best, so that its forecast stays true."""

import math

from headstart.core.types import Clock
from headstart.routing.profile import Profile
from headstart.routing.ranking import MARGIN, MARGIN_SECONDS, Entry, Ranking
from headstart.routing.rating import Kind

# Calls that must have passed since the last exploration, by the reason for this one.
_GAPS = {
    "never tried": 0,
    "may have recovered": 3,
    "not tried at this prompt length": 3,
    "may be the best": 25,
    "not tried lately": 25,
    "routine check": 64,
}
_FIRST_TRIES = 2
_STALE_SECONDS = 300.0


class Explorer:
    def __init__(self, profiles: list[Profile], clock: Clock) -> None:
        self._profiles, self._clock = profiles, clock
        self._calls = 0  # since the last exploration

    def explore(self, ranking: Ranking, kind: Kind, prompt: int, *, warm: bool, covered: bool) -> None:
        """Put a target first if one is due. `covered` is false while a race could not protect the call."""
        self._calls += 1
        leader, now = ranking.entries[0], self._clock()
        # A warm prefix is dear to leave, so other calls get the first chance.
        passed = (self._calls - 8) // 2 if warm else self._calls
        if passed < 0 or leader.seconds == math.inf:
            return
        due = []
        for entry in ranking.entries[1:]:
            if entry.unfit or (entry.price > leader.price and leader.overshoot == 1):
                continue
            why = self._doubt(entry, ranking, kind, prompt, now)
            if passed >= _GAPS[why] and (covered or why == "never tried"):
                due.append((_GAPS[why], self._profiles[entry.index].last_tried, entry, why))
        if due:
            _, _, entry, why = min(due)
            ranking.promote(entry)
            ranking.reason, ranking.exploring, self._calls = f"exploring: {why}", True, 0

    def _doubt(self, entry: Entry, ranking: Ranking, kind: Kind, prompt: int, now: float) -> str:
        profile, rating = self._profiles[entry.index], ranking.ratings[entry.index]
        series = profile.series[kind.measure]
        if series.seen_near(prompt) + profile.in_flight < _FIRST_TRIES:
            seen = len(series) >= _FIRST_TRIES or (not series and entry.seconds < math.inf)
            return "not tried at this prompt length" if seen else "never tried"
        if not profile.in_flight and (series.improving or profile.series["pace"].improving):
            return "may have recovered"
        if rating.at(prompt) * rating.hope * MARGIN + MARGIN_SECONDS < ranking.entries[0].seconds:
            return "may be the best"
        return "not tried lately" if now - profile.last_tried > _STALE_SECONDS else "routine check"
