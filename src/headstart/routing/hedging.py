"""When a route's hedges fall due, and the cap on how many it may start."""

import math

from headstart.config.routing import Race
from headstart.routing.forecast import Forecast
from headstart.routing.goals import Goals
from headstart.routing.pair import Pair
from headstart.routing.profile import Profile

_AUTO_MAX_EXTRA = 0.1
_BURST = 5.0  # hedges that may be saved up
_PLANNED = 0.9  # the part of the cap that is planned for: slow calls come in clumps
_UNINFORMED = 1.0  # seconds, until the primary has been seen
_PEEK_EVERY, _PEEK_STRETCH = 64, 4.0
_REMEMBERED = 256


class Allowance:
    """Each call earns `share` of a hedge, so hedges never exceed that share of calls."""

    def __init__(self, share: float) -> None:
        self._share = share
        self._credit = 0.0

    def earn(self, open_calls: int) -> None:
        most = max(_BURST, self._share * (open_calls + 1))
        self._credit = min(self._credit + self._share, most)

    @property
    def available(self) -> bool:
        return self._credit > 1 - 1e-9

    def spend(self) -> bool:
        granted = self.available
        self._credit -= granted
        return granted


class Hedging:
    def __init__(self, race: Race, goals: Goals) -> None:
        self.fixed = race.head_start.seconds
        cap = _AUTO_MAX_EXTRA if self.fixed is None and race.max_extra is None else race.max_extra
        self.allowance = None if cap is None else Allowance(cap)
        self.share = 1.0 if cap is None else cap * _PLANNED
        self._goals = goals
        self._calls = 0
        self._known: dict[tuple[Forecast, Forecast, int, int, int], float] = {}

    def may_hedge(self) -> bool:
        return self.allowance is None or self.allowance.spend()

    def head_start(self, primary: Profile, backup: Profile, prompts: tuple[int, int], spent: float) -> float:
        """`prompts`: the uncached tokens at each. `spent`: the seconds that the call has used already."""
        if self.fixed is not None:
            return self.fixed
        first = primary.series["first_token"].forecast
        if first is None:
            return min([_UNINFORMED, *[goal.seconds / 2 for goal in self._goals.ttft if goal.seconds]])
        second = backup.series["first_token"].forecast or first
        if thinking := primary.series["thinking"].forecast:
            spent += thinking.typical()
        self._calls += 1
        # Racing cuts off the primary's tail. Holding back the odd hedge shows what lies in it.
        stretch = _PEEK_STRETCH if self._calls % _PEEK_EVERY == 0 else 1.0
        return stretch * self._recall(first, second, prompts, spent)

    def cover(self, leader: Profile, prompt: int) -> float:
        """The head start of a target that is being explored: as long as the leader might well have taken."""
        if self.fixed is not None:
            return self.fixed
        forecast = leader.series["first_token"].forecast
        return forecast.at(prompt).quantile(0.9) if forecast else _UNINFORMED

    def _recall(self, first: Forecast, second: Forecast, prompts: tuple[int, int], spent: float) -> float:
        """Work it out once for calls that are much alike."""
        scale, backup_scale = first.typical(prompts[0]), second.typical(prompts[1])
        used = round(16 * spent / (self._goals.ttft[0].seconds or 1)) if self._goals.ttft else 0
        key = (first, second, _step(scale), _step(backup_scale), used)
        if key not in self._known:
            if len(self._known) >= _REMEMBERED:
                self._known.clear()
            pair = Pair(first.spread.scaled(scale), second.spread.scaled(backup_scale), self.share)
            self._known[key] = self._work_out(pair, spent) / (1 if self._goals.ttft else scale)
        return self._known[key] * (1 if self._goals.ttft else scale)

    def _work_out(self, pair: Pair, spent: float) -> float:
        left = [(goal.level, (goal.seconds or 0) - spent) for goal in self._goals.ttft]
        starts = [pair.for_budget(level, seconds) for level, seconds in left if seconds > 0]
        return min(starts) if starts else pair.for_the_tail()


def _step(seconds: float) -> int:
    return round(3 * math.log2(seconds))
