"""The ways to run one call, each with its expected cost and its chance of missing the budget.

A schedule is up to three attempts, each started at a set time unless an earlier one has its first token.
The controller puts a price on a miss, and a call takes the schedule that is cheapest with its misses priced.
This is arithmetic on forecasts alone, so a quote (a budget's predicted cost) can use it too.
"""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from headstart.routing.slo import Slo
from headstart.routing.stats.kaplan_meier import KaplanMeier

_STARTS = 20  # times at which a hedge may start, spread evenly up to the deadline
_NEGLIGIBLE = 0.005  # of the misses that are allowed: a smaller chance is not worth another attempt
_SURE = 0.1  # and one under this is as good as none
_TRUSTED = _SURE / 2  # the most that is held against a target that has never missed
SAME_TARGET = 0.6  # a target that is slow for one attempt is apt to be slow for its twin
# The time after the first token is sampled at these quantiles, each of which stands for a share of calls.
LATER_LEVELS = (0.2, 0.55, 0.78, 0.89, 0.945, 0.98, 0.995)
_LATER_SHARES = (0.4, 0.3, 0.15, 0.08, 0.04, 0.02, 0.01)


class Option(Struct, frozen=True, kw_only=True, gc=False):
    """One way to make an attempt: a target, at its standard or at a paid tier.

    Costs are dollars or, where a price is unknown, attempts. Times are seconds.
    """

    target: int
    tier: str | None = None
    wait: KaplanMeier  # for the first token
    thinking: KaplanMeier | None = None  # from there to the first visible output
    generation: KaplanMeier | None = None  # from the first token to the last
    cost: float = 1.0  # if it answers
    loser_cost: float = 1.0  # if it is cancelled before its first token
    premium: float = 0.0  # the part of `cost` that is above a standard attempt's
    fallback: bool = False
    may_lead: bool = True
    may_hedge: bool = True
    # How well its hedges do against its forecast: under 1 where attempts tend to be slow together.
    trust: float = 1.0
    twin_trust: float = SAME_TARGET  # the same, beside an attempt at this very option


class CallForecast(Struct, frozen=True, gc=False):
    """What to expect of one call, or of a class of calls that are much alike."""

    options: Sequence[Option]
    spent: float = 0.0  # seconds that pass before the first attempt can start
    weight: float = 1.0  # how many calls it stands for


class Terms(NamedTuple):
    """What a schedule's cost is made of, beyond its extra spend."""

    thrifty: bool = True  # the first target's own price counts too
    fallback_price: float | None = None  # of a fallback's answer, in calls' costs; None rules fallbacks out
    load_price: float = 0.0  # the least that a losing attempt counts as, in that attempt's whole costs


class Schedule(NamedTuple):
    """A first attempt and its hedges, with what they are expected to cost and to miss."""

    cost: float  # under the `Terms`
    misses: tuple[float, ...]  # the chance of missing each objective
    extra: float  # expected spend above `base`
    base: float  # what one standard attempt costs
    fallback: float  # the chance that a fallback answers
    steps: tuple[tuple[int, float], ...]  # each attempt's option, and when it starts


class Menu:
    """The schedules that are best for a call at some price of a miss."""

    def __init__(self, call: CallForecast, slos: Sequence[Slo], terms: Terms) -> None:
        self.call, self.slos, self._terms, objectives = call, slos, terms, range(len(slos))
        self._loaded = _loaded(call, terms.load_price)
        self.unit = max(option.cost - option.premium for option in call.options) or 1.0  # a call's cost
        self.least = min(option.loser_cost for option in call.options)  # that any hedge can cost
        self.least_counted = min(option.loser_cost for option in self._loaded.options)  # under the terms
        self._usable = {
            index: option
            for index, option in enumerate(call.options)
            if terms.fallback_price is not None or not option.fallback
        }
        self._led: dict[int, list[Schedule]] = {}
        leading = [each for n, option in self._usable.items() if option.may_lead for each in self._led_by(n)]
        plain = [each for each in leading if len(each.steps) == 1 and not (each.extra or each.fallback)]
        holding = [each for each in plain if all(each.misses[n] <= 1 - slos[n].level for n in objectives)]
        self.safe_alone = min(holding, default=None)  # the cheapest standard attempt that needs no help
        # Each target's standard attempt, where that is as cheap as any and all but sure to be on time.
        cheapest = min(each.cost for each in leading)
        self.as_good = {
            call.options[each.steps[0][0]].target: each
            for each in holding
            if each.cost == cheapest
            and all(each.misses[n] <= _SURE * (1 - slos[n].level) for n in objectives)
        }
        if terms.thrifty:
            # A cheap target that cannot keep the budget must not get calls just because misses are to spare.
            least = max(_cheapest_holding(hull(leading, n), n, slos[n]).base for n in objectives)
            leading = [each for each in leading if each.base >= least]
        self.frontiers = [hull(leading, n) for n in objectives]
        self.upgrades = [_upgrades(frontier, n) for n, frontier in enumerate(self.frontiers)]
        self.schedules = _efficient(leading, objectives) if len(slos) > 1 else self.frontiers[0]

    def within(self, extra: float) -> list[Schedule]:
        """The best schedules that spend no more than this, and always the cheapest that spends anything."""
        least = min([each.extra for each in self.schedules if each.extra], default=0.0)
        return [each for each in self.schedules if each.extra <= max(extra, least)]

    def led_by(self, target: int, *, tiers: bool) -> list[Schedule]:
        """The schedules that start at this target, whether or not they are among the best."""
        firsts = [n for n, each in self._usable.items() if each.target == target and (tiers or not each.tier)]
        return [schedule for first in firsts for schedule in self._led_by(first)]

    def _led_by(self, first: int) -> list[Schedule]:
        if first not in self._led:
            hedges = [index for index, option in self._usable.items() if option.may_hedge]
            fallback_cost = (self._terms.fallback_price or 0.0) * self.unit
            extender = _Extender(self._loaded, self.slos, first, hedges, fallback_cost)
            self._led[first] = extender.schedules(self._terms.thrifty)
        return self._led[first]


def _loaded(call: CallForecast, load_price: float) -> CallForecast:
    """The call with its losing attempts counted as load, however little money they cost."""
    if not load_price:
        return call
    options = [replace(o, loser_cost=max(o.loser_cost, load_price * o.cost)) for o in call.options]
    return replace(call, options=options)


def best(schedules: Iterable[Schedule], prices: Sequence[float]) -> Schedule:
    """The schedule with the least cost once its misses are priced in."""
    if len(prices) > 1:
        return min(schedules, key=lambda schedule: score(schedule, prices))
    price = prices[0]  # the usual case, written out since every call passes here
    return min([(each.cost + price * each.misses[0], each) for each in schedules])[1]


def score(schedule: Schedule, prices: Sequence[float]) -> float:
    return schedule.cost + sum(map(float.__mul__, prices, schedule.misses))


def hull(schedules: Iterable[Schedule], objective: int) -> list[Schedule]:
    """The lower convex hull of misses against cost: cheapest first, each step dearer for a miss saved."""
    kept: list[Schedule] = []
    for new in sorted(schedules):
        miss = new.misses[objective]
        if kept and miss >= kept[-1].misses[objective]:
            continue
        while kept and (new.cost == kept[-1].cost or (len(kept) > 1 and _bulges(kept, new, objective))):
            kept.pop()
        kept.append(new)
    return kept


def _bulges(kept: list[Schedule], right: Schedule, n: int) -> bool:
    left, middle = kept[-2:]
    saved, saved_next = left.misses[n] - middle.misses[n], middle.misses[n] - right.misses[n]
    return (middle.cost - left.cost) * saved_next >= (right.cost - middle.cost) * saved


def _efficient(schedules: list[Schedule], objectives: range) -> list[Schedule]:
    return list(dict.fromkeys([each for n in objectives for each in hull(schedules, n)]))


def _cheapest_holding(frontier: list[Schedule], objective: int, slo: Slo) -> Schedule:
    return next((each for each in frontier if each.misses[objective] <= 1 - slo.level), frontier[-1])


def beyond(wait: KaplanMeier, seconds: float, doubt: float = 1.0) -> float:
    """The chance of a longer wait. `doubt` weighs a tail that so few samples have yet to show."""
    if seconds <= 0:
        return 1.0
    seen, reach = wait.beyond(seconds), wait.longest / seconds
    unseen = (0.5 + 10 / (wait.count + 20)) / (wait.count + 1)  # the quickest answers are the first seen
    return seen + (1 - seen) * doubt * unseen * (reach * reach if reach < 1 else 1)


def _doubt(option: Option, slos: Sequence[Slo], spent: float) -> float:
    """A target that has always been on time is trusted to be, so that no money goes on a mere possibility.

    A little doubt remains, by which a wait longer than any before can still be hedged.
    """
    wait, doubt = option.wait, 1.0
    for slo in slos:
        if wait.longest >= (limit := deadlines(option, slo, spent)[0]):
            return 1.0
        unseen = beyond(wait, limit) - wait.beyond(limit)
        doubt = min(doubt, _TRUSTED * (1 - slo.level) / max(unseen, 1e-9))
    return doubt


def deadlines(option: Option, slo: Slo, spent: float) -> list[float]:
    """By when the first token must come, for each of the shares of calls in `_LATER_SHARES`, or for all."""
    later, left = option.thinking if slo.of == "ttft" else option.generation, (slo.seconds or 0) - spent
    return [left - later.quantile(level) for level in LATER_LEVELS] if later else [left]


def miss_chance(option: Option, slo: Slo, spent: float = 0.0, doubt: float = 1.0) -> float:
    """Of one attempt alone."""
    limits = deadlines(option, slo, spent)
    return sum(
        share * beyond(option.wait, at, doubt) for share, at in zip(_shares(limits), limits, strict=True)
    )


def _shares(limits: list[float]) -> Sequence[float]:
    return _LATER_SHARES if len(limits) > 1 else (1.0,)


class _Extender:
    """Builds the schedules that one option leads, by adding one hedge at a time to the best so far."""

    def __init__(
        self, call: CallForecast, slos: Sequence[Slo], first: int, hedges: list[int], fallback_cost: float
    ) -> None:
        self._call, self._slos, self._first, self._hedges = call, slos, first, hedges
        self._leader, self._fallback_cost = call.options[first], fallback_cost
        self._doubt = _doubt(self._leader, slos, call.spent)
        dearest = 2 * self._leader.loser_cost
        self._has_others = any(n != first and call.options[n].loser_cost <= dearest for n in hedges)
        self._deadlines = [deadlines(self._leader, slo, call.spent) for slo in slos]
        # Where even an instant first token would be too late, no hedge can help.
        self._floors = [
            sum(share for share, at in zip(_shares(limits), limits, strict=True) if at <= 0)
            for limits in self._deadlines
        ]
        steps = _STARTS if len(slos) == 1 else _STARTS * 2 // 3
        spans = [limits[len(limits) // 4] for limits in self._deadlines]
        self._starts = sorted({span * step / steps for span in spans if span > 0 for step in range(steps)})
        # For each hedge and start: its chances of being late too, and of beating a leader that still waits.
        self._late: dict[int, list[tuple[float, ...]]] = {}
        self._winning: dict[int, list[float]] = {}

    def schedules(self, thrifty: bool) -> list[Schedule]:
        leader, objectives = self._leader, range(len(self._slos))
        base, misses = (
            leader.cost - leader.premium,
            [miss_chance(leader, s, self._call.spent, self._doubt) for s in self._slos],
        )
        cost = leader.premium + base * thrifty + leader.fallback * self._fallback_cost
        alone = Schedule(cost, tuple(misses), leader.premium, base, leader.fallback, ((self._first, 0.0),))
        if not self._needs_more(alone) or not self._hedges:
            return [alone]
        waiting = [self._waiting(start) for start in self._starts]
        for hedge in self._hedges:
            self._late[hedge], usual = self._chances_of_lateness(hedge), self._call.options[hedge].wait.median
            each = zip(self._starts, waiting, strict=True)
            self._winning[hedge] = [self._waiting(start + usual) / (now or 1.0) for start, now in each]
        pairs = _efficient([alone, *self._extended(alone, list(enumerate(waiting)))], objectives)
        triples = []
        for pair in pairs[:0:-2]:  # every other one, dearest first, to keep the search short
            if self._needs_more(pair):
                (second, began), trust = pair.steps[-1], self._trust(pair.steps[-1][0], alone)
                wait = self._call.options[second].wait
                still = [
                    (step, waiting[step] * beyond(wait, start - began) ** trust)
                    for step, start in enumerate(self._starts)
                    if start >= began and step % 2 == 0
                ]
                triples += self._extended(pair, still)
        return _efficient(pairs + triples, objectives)

    def _waiting(self, seconds: float) -> float:
        return beyond(self._leader.wait, seconds, self._doubt)

    def _needs_more(self, schedule: Schedule) -> bool:
        each = zip(schedule.misses, self._floors, self._slos, strict=True)
        return any(miss - floor > _NEGLIGIBLE * (1 - slo.level) for miss, floor, slo in each)

    def _trust(self, hedge: int, schedule: Schedule) -> float:
        option = self._call.options[hedge]
        return option.twin_trust if any(index == hedge for index, _ in schedule.steps) else option.trust

    def _chances_of_lateness(self, hedge: int) -> list[tuple[float, ...]]:
        """For each start and objective, the chance that this hedge is late too, given that the leader is."""
        option, columns = self._call.options[hedge], []
        for slo, ours in zip(self._slos, self._deadlines, strict=True):
            theirs = deadlines(option, slo, self._call.spent)
            count = max(len(ours), len(theirs))
            shares = _LATER_SHARES if count > 1 else (1.0,)
            cases = zip(shares, ours * (count // len(ours)), theirs * (count // len(theirs)), strict=True)
            # The first token settles the race, so a hedge has to beat the leader's deadline as well.
            late = [(share * self._waiting(a), min(a, b)) for share, a, b in cases if a > 0]
            total = sum(chance for chance, _ in late) or 1.0
            column = [0.0] * len(self._starts)
            for chance, at in late:
                for step, start in enumerate(self._starts):
                    column[step] += chance / total * beyond(option.wait, at - start)
            columns.append(column)
        return list(zip(*columns, strict=True))

    def _extended(self, plan: Schedule, waiting: list[tuple[int, float]]) -> list[Schedule]:
        """`plan` with one more attempt. `waiting` gives, for each start, the chance that it is needed."""
        leader, floors, longer = self._leader, self._floors, []
        hedgeable = [miss - floor for miss, floor in zip(plan.misses, floors, strict=True)]
        for hedge in self._hedges:
            if len(plan.steps) > 1 and self._has_others and all(index == hedge for index, _ in plan.steps):
                continue  # three attempts are not all staked on one target, if another costs about the same
            option, trust = self._call.options[hedge], self._trust(hedge, plan)
            # A winner is paid in full, the leader as a loser, and the cheaper of the two is the baseline.
            standard = min(plan.base, option.cost - option.premium)
            if_it_wins = leader.loser_cost + option.cost - standard - leader.premium
            for step, needed in waiting:
                late = [chance**trust for chance in self._late[hedge][step]]
                wins = needed * self._winning[hedge][step]
                extra = max(0.0, (needed - wins) * option.loser_cost + wins * if_it_wins)
                fallback = wins * option.fallback
                longer.append(
                    Schedule(
                        plan.cost + extra + fallback * self._fallback_cost,
                        tuple([f + h * chance for f, h, chance in zip(floors, hedgeable, late, strict=True)]),
                        plan.extra + extra,
                        plan.base,
                        plan.fallback + fallback,
                        (*plan.steps, (hedge, self._starts[step])),
                    )
                )
        return longer


class Upgrade(NamedTuple):
    """The step from one schedule on a frontier to the next."""

    price: float  # of each miss that it saves
    saved: float
    extra: float
    base: float
    fallback: float


def _upgrades(frontier: Sequence[Schedule], objective: int) -> list[Upgrade]:
    steps = []
    for old, new in pairwise(frontier):
        saved = old.misses[objective] - new.misses[objective]
        changes = new.extra - old.extra, new.base - old.base, new.fallback - old.fallback
        steps.append(Upgrade((new.cost - old.cost) / saved, saved, *changes))
    return steps
