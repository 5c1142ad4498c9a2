"""Sending the odd call to a target other than the best, so that its forecast stays true."""

import math
from typing import NamedTuple

from headstart.core.types import Clock
from headstart.routing.goals import Goals
from headstart.routing.profile import Measure, Profile
from headstart.routing.ranking import MARGIN, MARGIN_SECONDS, Entry, Ranking, well_behind


class _Doubt(NamedTuple):
    gap: int  # calls that must have passed since the last exploration
    reason: str


_UNTRIED = _Doubt(0, "never tried")
_NEW_LENGTH = _Doubt(3, "not tried at this prompt length")
_IMPROVING = _Doubt(3, "may have recovered")
_CLOSE = _Doubt(25, "may be the best")
_STALE = _Doubt(25, "not tried lately")
_ROUTINE = _Doubt(64, "routine check")

_FIRST_TRIES = 2
_STALE_SECONDS = 300.0


class Explorer:
    def __init__(self, profiles: list[Profile], goals: Goals, clock: Clock) -> None:
        # Exploring may use up a third of the misses that the budget allows.
        self._safe_gap = max([round(3 / (1 - goal.level)) for goal in (*goals.ttft, *goals.total)], default=0)
        self._profiles, self._clock = profiles, clock
        self._calls = 0  # since the last exploration
        self._latest: Profile | None = None

    def explore(self, ranking: Ranking, prompt: int, *, warm: bool, covered: bool) -> None:
        """Put a target first if one is due. `covered` is false while a race could not protect the call."""
        self._calls += 1
        # A warm prefix is dear to leave, so other calls get the first chance.
        passed = (self._calls - 8) // 2 if warm else self._calls
        table, leader = ranking.table, ranking.entries[0]
        if passed < 0 or (table.settled_for and not (covered and self._may_be_due(passed, ranking))):
            return
        if leader.seconds == math.inf and self._profiles[leader.index].in_flight < _FIRST_TRIES:
            return
        doubts = [
            (self._doubt(entry, ranking, prompt, warm), self._profiles[entry.index].last_tried, entry)
            for entry in ranking.entries[1:]
            if not entry.unfit and (entry.price <= leader.price or leader.overshoot > 1)
        ]
        if not doubts:
            return
        doubt, _, entry = min(doubts, key=lambda each: (each[0].gap, each[1]))
        table.settled_for = min(doubt.gap, passed + _CLOSE.gap)
        if passed >= doubt.gap and (covered or doubt is _UNTRIED):
            ranking.promote(entry)
            ranking.reason, ranking.exploring = f"exploring: {doubt.reason}", True
            self._calls, self._latest = 0, self._profiles[entry.index]

    def _may_be_due(self, passed: int, ranking: Ranking) -> bool:
        """A quick check that spares most calls the look at every target."""
        if passed >= ranking.table.settled_for:
            return True
        latest, leader = self._latest, self._profiles[ranking.entries[0].index]
        if latest is None or latest is leader or passed < _IMPROVING.gap:
            return False
        return _improving(latest, ranking.table.kind.measure)

    def _doubt(self, entry: Entry, ranking: Ranking, prompt: int, warm: bool) -> _Doubt:
        profile, rating = self._profiles[entry.index], ranking.table.ratings[entry.index]
        measure = ranking.table.kind.measure
        series = profile.series[measure]
        if series.seen_near(prompt, roughly=warm) + profile.in_flight < _FIRST_TRIES:
            known_otherwise = len(series) >= _FIRST_TRIES or (not series and entry.seconds < math.inf)
            return _NEW_LENGTH if known_otherwise else _UNTRIED
        if warm and entry.seconds <= well_behind(ranking.entries[0].seconds) and entry.overshoot == 1:
            return _ROUTINE  # it keeps its own prefixes as it is, so a check gains little
        if _improving(profile, measure):
            return _IMPROVING
        hoped = rating.at(prompt, profile.ahead) * rating.hope
        if hoped * MARGIN + MARGIN_SECONDS < ranking.entries[0].seconds:
            doubt = _CLOSE
        else:
            doubt = _STALE if self._clock() - profile.last_tried > _STALE_SECONDS else _ROUTINE
        risky = entry.overshoot > 1 and not ranking.table.kind.raced
        return doubt._replace(gap=max(doubt.gap, self._safe_gap)) if risky else doubt


def _improving(profile: Profile, measure: Measure) -> bool:
    return not profile.in_flight and (profile.series[measure].improving or profile.series["pace"].improving)
