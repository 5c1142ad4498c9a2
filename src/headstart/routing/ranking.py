"""The order in which a route tries its targets for one request, and the reason for it."""

import math
from collections.abc import Sequence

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
_RATED_SECONDS = 30.0  # prices and answer lengths change too, though slowly


class Entry(Struct, order=True, gc=False):
    """One target's standing for one request. The best sorts first."""

    unfit: int  # 0 in service, 1 silent, 2 resting
    overshoot: float  # 1 for every target that holds the budget
    price: float  # 0 unless the route picks the cheapest
    seconds: float  # the ranked percentile, with any handicap
    index: int

    @property
    def resting(self) -> bool:
        return self.unfit == 2


class Ranking(Struct, gc=False):
    entries: list[Entry]  # best first
    ratings: list[Rating]  # by index
    reason: str
    exploring: bool = False

    def promote(self, entry: Entry, place: int = 0) -> None:
        self.entries.remove(entry)
        self.entries.insert(place, entry)

    def pair_leader(self) -> None:
        """Put second the backup that the first was rated with, if it is no worse for the budget."""
        backup, runner_up = self.ratings[self.entries[0].index].backup, self.entries[1]
        for entry in self.entries[2:]:
            if entry.index == backup and not entry.unfit and entry.overshoot <= runner_up.overshoot:
                self.promote(entry, 1)


class _Table:
    """The ratings for one kind and size of request, kept until a forecast changes."""

    def __init__(self) -> None:
        self.ratings: list[Rating] = []
        self.leader: int | None = None
        self.revision = -1
        self.expires = 0.0


class Ranker:
    def __init__(
        self, names: list[str], profiles: list[Profile], pick: Pick, goals: Goals, rater: Rater, clock: Clock
    ) -> None:
        self._names, self._profiles, self._cheapest = names, profiles, pick == "cheapest"
        self._goals = {stream: goals.ranked_on(stream) for stream in (False, True)}
        self._labels = {stream: str(goal) for stream, goal in self._goals.items()}
        self._rater, self._clock = rater, clock
        self._tables: dict[tuple[Kind, int], _Table] = {}

    def rank(self, among: Sequence[int], kind: Kind, prompt: int, warmth: Warmth | None) -> Ranking:
        now = self._clock()
        table = self._table(kind, prompt, now)
        limit = self._goals[kind.stream].seconds or math.inf
        entries = []
        for index in among:
            profile, rating = self._profiles[index], table.ratings[index]
            seconds = rating.fixed + rating.per_token * (prompt - warmth.tokens[index] if warmth else prompt)
            known = seconds < math.inf
            overshoot = seconds / limit if known and seconds > rating.overshoot * limit else rating.overshoot
            seconds /= 1.001 - profile.health.failure  # the tries that it takes
            if index != table.leader:
                seconds, overshoot = seconds * MARGIN + MARGIN_SECONDS, overshoot * MARGIN
            if not known and not self._cheapest:
                overshoot = math.inf
            unfit = 2 if now < profile.health.rests_until else int(now >= profile.silent_from)
            price = rating.price if self._cheapest else 0.0
            entries.append(Entry(unfit, overshoot if overshoot > 1 else 1.0, price, seconds, index))
        entries.sort()
        table.leader = entries[0].index
        return Ranking(entries, table.ratings, self._reason(entries, kind))

    def _table(self, kind: Kind, prompt: int, now: float) -> _Table:
        key = (kind, size_class(prompt))
        table = self._tables.get(key) or self._tables.setdefault(key, _Table())
        if now >= table.expires or table.revision != self._revision():
            table.ratings = self._rater.rate(self._names, self._profiles, kind, prompt)
            unpriced = self._cheapest and any(rating.price == math.inf for rating in table.ratings)
            table.revision, table.expires = self._revision(), now + (1.0 if unpriced else _RATED_SECONDS)
        return table

    def _revision(self) -> int:
        return sum([profile.revision for profile in self._profiles])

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
