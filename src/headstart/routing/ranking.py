"""The order in which a route tries its targets for one request, and the reason for it."""

import math
from collections.abc import Sequence
from operator import attrgetter

from msgspec import Struct

from headstart.config.routing import Pick
from headstart.core.types import Clock
from headstart.routing.affinity import Warmth
from headstart.routing.goals import Goals
from headstart.routing.profile import Profile
from headstart.routing.rating import Kind, Rater, Rating
from headstart.routing.series import size_class

# A challenger must beat the leader by this factor and these seconds, so that equals do not take turns.
MARGIN, MARGIN_SECONDS = 1.1, 0.01
RESTING = 2
_RATED_SECONDS, _RATED_USES = 60.0, 128
_REVISION = attrgetter("revision")


def well_behind(seconds: float) -> float:
    """A wait that is longer than this one by enough to give up a warm prefix for."""
    return 1.5 * seconds + 0.025


class Entry(Struct, order=True, gc=False):
    """One target's standing for one request. The best sorts first."""

    unfit: int  # 0 in service, 1 silent, or RESTING
    overshoot: float  # 1 for every target that holds the budget
    price: float  # 0 unless the route picks the cheapest
    seconds: float  # the ranked percentile, with any handicap
    index: int


class Table(Struct):
    """The ratings for one kind and size of request. Working them out is dear, so they last a while."""

    kind: Kind
    ratings: list[Rating] = []
    leader: int | None = None
    settled_for: int = 0  # no exploration can be due until this many calls have passed since the last
    uses: int = 0
    stale_at_use: int = 0
    stale_at: float = 0.0
    revision: int = 0


class Ranking(Struct, gc=False):
    entries: list[Entry]  # best first
    table: Table
    reason: str
    exploring: bool = False

    def promote(self, entry: Entry, place: int = 0) -> None:
        self.entries.remove(entry)
        self.entries.insert(place, entry)

    def pair_leader(self) -> None:
        """Put second the backup that the first was rated with, if it is no worse for the budget."""
        backup, runner_up = self.table.ratings[self.entries[0].index].backup, self.entries[1]
        for entry in self.entries[2:] if backup != runner_up.index else ():
            if entry.index == backup and not entry.unfit and entry.overshoot <= runner_up.overshoot:
                self.promote(entry, 1)


class Ranker:
    def __init__(
        self, names: list[str], profiles: list[Profile], pick: Pick, goals: Goals, rater: Rater, clock: Clock
    ) -> None:
        self._names, self._profiles, self._cheapest = names, profiles, pick == "cheapest"
        self._limits = {stream: goals.ranked_on(stream).seconds or math.inf for stream in (False, True)}
        self._labels = {stream: str(goals.ranked_on(stream)) for stream in (False, True)}
        self._rater, self._clock = rater, clock
        self._tables: dict[tuple[Kind, int], Table] = {}

    def rank(self, among: Sequence[int], kind: Kind, prompt: int, warmth: Warmth | None) -> Ranking:
        now = self._clock()
        table = self._table(kind, prompt, now)
        entries, limit = [], self._limits[kind.stream]
        profiles, ratings, leader = self._profiles, table.ratings, table.leader
        for index in among:
            profile, rating = profiles[index], ratings[index]
            uncached = prompt - warmth.tokens[index] * profile.hits if warmth else prompt
            seconds = rating.fixed + rating.per_prompt * uncached + rating.per_ahead * profile.ahead
            overshoot = rating.overshoot
            if overshoot * limit < seconds < math.inf:
                overshoot = seconds / limit
            seconds *= profile.health.tries
            if index != leader:
                seconds, overshoot = seconds * MARGIN + MARGIN_SECONDS, overshoot * MARGIN
            unfit = RESTING if now < profile.health.rests_until else now >= profile.silent_from
            entries.append(Entry(unfit, overshoot if overshoot > 1 else 1.0, rating.price, seconds, index))
        entries.sort()
        table.leader = entries[0].index
        return Ranking(entries, table, self._reason(entries, kind))

    def _table(self, kind: Kind, prompt: int, now: float) -> Table:
        key = (kind, size_class(prompt))
        table = self._tables.get(key) or self._tables.setdefault(key, Table(kind))
        table.uses += 1
        if table.uses > table.stale_at_use or now >= table.stale_at or table.revision != self._revision():
            table.ratings = self._rater.rate(self._names, self._profiles, kind, prompt)
            table.revision, table.settled_for = self._revision(), 0
            table.stale_at_use = table.uses + min(table.uses // 16, _RATED_USES)
            table.stale_at = now + _RATED_SECONDS
        return table

    def _revision(self) -> int:
        return sum(map(_REVISION, self._profiles))

    def _reason(self, entries: list[Entry], kind: Kind) -> str:
        best = entries[0]
        if best.unfit:
            return "every target is failing; this one least"
        if self._cheapest and best.overshoot == 1:
            reason = "cheapest that holds the budget" if best.price < math.inf else "no price is known"
        elif best.seconds == math.inf:
            reason = "no forecast yet"
        else:
            verdict = "fastest" if best.overshoot == 1 else "nearest to the budget"
            reason = f"{verdict}: {self._labels[kind.stream]} about {best.seconds * 1000:.0f} ms"
        if entries[-1].unfit:
            reason += f"; out of service: {', '.join([self._names[e.index] for e in entries if e.unfit])}"
        return reason
