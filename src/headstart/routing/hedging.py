"""When a route's hedges fall due, and the cap on how many it may start."""

import math

from msgspec import Struct

from headstart.config.routing import Race
from headstart.routing.forecast import Forecast
from headstart.routing.goals import Goals
from headstart.routing.pair import Pair
from headstart.routing.profile import Profile

_AUTO_MAX_EXTRA = 0.1
_BURST = 10.0  # hedges that may be saved up
_OVERBOOKED = 1.15  # thrift holds hedges back, so plan for a few more than the cap allows
_UNINFORMED = 1.0  # seconds, until the primary has been seen
_PEEK_EVERY, _PEEK_STRETCH = 100, 3.0
_REMEMBERED = 256
_BUDGET_STEPS = 16
_USED_MISSES = 0.95  # of those that a budget allows
_SPARE_MISSES = 10.0


class Entrant(Struct, gc=False):
    profile: Profile
    uncached: int  # tokens of this call's prompt

    @property
    def forecast(self) -> Forecast | None:
        return self.profile.series["first_token"].forecast

    def typical(self, forecast: Forecast) -> float:
        return forecast.typical(self.uncached, 0, self.profile.ahead)


class Allowance:
    """Each call earns `share` of a hedge, so hedges never exceed that share of calls."""

    def __init__(self, share: float) -> None:
        self._share = share
        self._credit = 0.0

    def earn(self, open_calls: int) -> None:
        # Calls that arrive together fall due together, so what they earn must keep until then.
        most = max(_BURST, self._share * (open_calls + 1))
        self._credit = min(self._credit + self._share, most)

    @property
    def available(self) -> bool:
        return self._credit > 1 - 1e-9

    @property
    def thrift(self) -> float:
        """A factor for head starts. Slow calls come in clumps: the last credit is kept for the slowest."""
        return 1 + max(0.0, 1 - self._credit / _BURST) ** 2 / 2

    def spend(self) -> bool:
        granted = self.available
        self._credit -= granted
        return granted


class Promise:
    """One TTFT objective, and how far ahead of it the route really is."""

    def __init__(self, level: float, seconds: float) -> None:
        self.level, self.seconds = level, seconds
        self._spare = 0.0  # misses that were allowed and did not happen

    def count(self, ttft: float) -> None:
        spare = self._spare + _USED_MISSES * (1 - self.level) - (ttft > self.seconds)
        self._spare = max(-_SPARE_MISSES / 2, min(spare, _SPARE_MISSES))

    @property
    def caution(self) -> float:
        """1 at first, 0 with misses to spare, and more when behind; in quarters, so that plans last."""
        return round(4 * (1 - self._spare / _SPARE_MISSES)) / 4


class Hedging:
    def __init__(self, race: Race, goals: Goals) -> None:
        self.fixed = race.head_start.seconds
        cap = _AUTO_MAX_EXTRA if self.fixed is None and race.max_extra is None else race.max_extra
        self._allowance = None if cap is None else Allowance(cap)
        self.share = 1.0 if cap is None else cap
        self._promises = [Promise(goal.level, goal.seconds) for goal in goals.ttft if goal.seconds]
        self._calls = 0
        self._known: dict[tuple[object, ...], float] = {}

    def count_call(self, profiles: list[Profile]) -> None:
        if self._allowance:
            self._allowance.earn(sum([profile.in_flight for profile in profiles]))

    def count_answer(self, ttft: float) -> None:
        for promise in self._promises:
            promise.count(ttft)

    @property
    def affordable(self) -> bool:
        return self._allowance is None or self._allowance.available

    def may_hedge(self) -> bool:
        return self._allowance is None or self._allowance.spend()

    def head_start(self, primary: Entrant, backup: Entrant, spent: float) -> float:
        """For "auto". `spent` is the seconds that the call has used already."""
        first = primary.forecast
        if first is None:
            return min([_UNINFORMED, *[promise.seconds / 2 for promise in self._promises]])
        second = backup.forecast or first
        if self._promises:
            thinking = primary.profile.series["thinking"].forecast
            spent += thinking.typical() if thinking else 0.0
        seconds = self._recall(first, second, primary.typical(first), backup.typical(second), spent)
        if self._allowance and not self._promises:
            seconds *= self._allowance.thrift
        # Racing cuts off the primary's tail. Holding back the odd hedge shows what lies in it.
        self._calls += 1
        return seconds * _PEEK_STRETCH if self._calls % _PEEK_EVERY == 0 else seconds

    def cover(self, leader: Entrant) -> float:
        """The head start of a target that is being explored: as long as the leader might well have taken."""
        forecast = leader.forecast
        return leader.typical(forecast) * forecast.spread.quantile(0.9) if forecast else _UNINFORMED

    def _recall(self, first: Forecast, second: Forecast, scale: float, other: float, spent: float) -> float:
        """Work it out once for calls that are much alike."""
        used = int(_BUDGET_STEPS * spent / self._promises[0].seconds) if self._promises else 0
        key = (first, second, _step(scale), _step(other), used, *[each.caution for each in self._promises])
        unit = 1.0 if self._promises else scale  # a budget does not stretch with the prompt
        if (known := self._known.get(key)) is None:
            if len(self._known) >= _REMEMBERED:
                self._known.clear()
            share = self.share if self._promises else self.share * _OVERBOOKED
            pair = Pair(first.spread.scaled(scale), second.spread.scaled(other), share)
            starts = [
                pair.for_budget(each.level, each.seconds - spent, each.caution)
                for each in self._promises
                if each.seconds > spent
            ]
            known = self._known[key] = (min(starts) if starts else pair.for_the_tail()) / unit
        return known * unit


def _step(seconds: float) -> int:
    return round(3 * math.log2(seconds))
