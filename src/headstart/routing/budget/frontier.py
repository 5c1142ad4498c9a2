"""The least that it costs to keep a budget over many calls, and what to aim for when it cannot be kept.

Each miss is given one price, and every call takes the schedule that is cheapest at that price. Raising the
price from zero buys the cheapest saved calls first, whichever calls they are, until the budget holds.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import accumulate
from operator import itemgetter
from typing import Literal, NamedTuple, TypeAlias

from msgspec.structs import replace

from headstart.routing.budget.schedules import CallForecast, Menu, Terms, miss_chance
from headstart.routing.slo import Slo

_DEAREST = 10.0  # doubling the bill must save a tenth of the misses that are allowed, at the least
_BARGAIN = 1.6  # losing attempts: a saved call is worth this much, even if the budget does not need it
_WORTH = 0.25  # out of reach, each 10% of extra spend must shorten the percentile by 2.5%,
_NOTICEABLE = 0.95  # and bring it down to this part of what it was
_MOST_LOAD = 0.4  # extra attempts for each call, however cheap: it may be out of reach for an overload
_PRECISION = 1.03
_FALLBACK_PRICES = (16.0, 4.0, 0.5)  # from using fallbacks seldom to using them freely
_STRATA = (0.3, 0.55, 0.75, 0.88, 0.94, 0.975, 0.99, 1.0)  # finer toward the slowest calls


# "nearer": a longer limit stands in for it. "none": no limit is worth paying for, but bargains are.
Reach: TypeAlias = Literal["within", "nearer", "none"]


class Ceiling(NamedTuple):
    """What a budget may use."""

    extra_cost: float = math.inf  # as a share of what one standard attempt each would cost
    fallback_share: float = 0.0


class Outcome(NamedTuple):
    """What calls come to at one price of a miss."""

    held: bool
    miss: float  # the share of calls
    extra_cost: float  # as in `Ceiling`
    fallback_share: float
    price: float = 0.0
    taken: float = 0.0  # the part of the calls that take an upgrade of exactly that price


class Stance(NamedTuple):
    """What a route plans for."""

    slos: tuple[Slo, ...]  # the budget's, but with a longer limit for one that is out of reach
    terms: Terms = Terms()
    reach: tuple[Reach, ...] = ()  # of each

    @classmethod
    def of(cls, slos: Sequence[Slo]) -> "Stance":
        """The budget as it is written, at the least cost."""
        return cls(tuple(slos), Terms(), tuple("within" for _ in slos))


class Margin(NamedTuple):
    """Shares of calls that are forecast to miss an objective."""

    enough: float  # at this, no further terms are tried
    hopeless: float  # above this, it is out of reach


def buy(
    menus: Sequence[tuple[float, Menu]],
    objective: int,
    aim: float,
    ceiling: Ceiling,
    max_price: float,
    unaided: float = 0.0,
    bargain_price: float = _BARGAIN,
) -> Outcome:
    """Buy saved calls until only `aim` of the weighted `menus` miss, or as many as the ceiling allows.

    Nothing is bought if no more than `unaided` miss without help. Otherwise bargains are too, as a margin.
    """
    total = sum(weight for weight, _ in menus)
    miss = extra = base = fallback = unit = bargain = 0.0
    offers = []
    for weight, menu in menus:
        share, cheapest = weight / total, menu.frontiers[objective][0]
        miss, unit = miss + share * cheapest.misses[objective], unit + share * menu.unit
        extra, base = extra + share * cheapest.extra, base + share * cheapest.base
        fallback += share * cheapest.fallback
        bargain += share * bargain_price * menu.least_counted
        offers += [(upgrade.price, share, upgrade) for upgrade in menu.upgrades[objective]]
    paid = taken = 0.0
    aim = miss if miss <= max(aim, unaided) else aim
    for price, share, step in sorted(offers, key=itemgetter(0)) if miss > aim else ():
        if price > bargain and (miss <= aim or price > max_price * unit):
            break
        needed = 1.0 if price <= bargain else (miss - aim) / (share * step.saved)
        money = _room(extra, share * step.extra, ceiling.extra_cost, base, share * step.base)
        spares = _room(fallback, share * step.fallback, ceiling.fallback_share, 1.0, 0.0)
        paid, taken = price, min(needed, money, spares)
        miss, extra = miss - taken * share * step.saved, extra + taken * share * step.extra
        base, fallback = base + taken * share * step.base, fallback + taken * share * step.fallback
        if taken < 1:
            break
    return Outcome(miss <= aim + 1e-12, miss, extra / (base or unit), fallback, paid, taken)


def _room(used: float, more: float, share: float, base: float, more_base: float) -> float:
    """The part of a step that keeps `used` within `share` of `base`."""
    if share == math.inf or used + more <= share * (base + more_base) + 1e-12:
        return 1.0
    left = share * base - used
    return left / (more - share * more_base) if left > 0 else 0.0


def dearest(slo: Slo) -> float:
    return _DEAREST / (1 - slo.level)


def hold(calls: Sequence[CallForecast], slo: Slo, ceiling: Ceiling, terms: Terms | None = None) -> Outcome:
    """The cheapest way to keep one objective. By default, on the first terms that can."""
    for each in [terms] if terms else _ladder(calls, ceiling):
        menus = [(call.weight, Menu(call, [slo], each)) for call in calls]
        if (outcome := buy(menus, 0, 1 - slo.level, ceiling, dearest(slo))).held:
            break
    return outcome


def shortest(calls: Sequence[CallForecast], slo: Slo, ceiling: Ceiling) -> float:
    """The shortest limit, in seconds, that this objective could have and still be kept."""
    terms, high = _ladder(calls, ceiling)[-1], unaided(calls, slo)
    low = high / 64
    while high > low * _PRECISION:
        middle = math.sqrt(low * high)
        held = hold(calls, replace(slo, seconds=middle), ceiling, terms).held
        low, high = (low, middle) if held else (middle, high)
    return high


def predicted(calls: Sequence[CallForecast], slo: Slo, ceiling: Ceiling) -> float:
    """The percentile, in seconds, that the controller would deliver under this ceiling."""
    alone = unaided(calls, slo)
    *_, stance = stances(calls, [slo], ceiling)
    return alone if stance.reach[0] == "none" else min(alone, stance.slos[0].seconds or alone)


def unaided(calls: Sequence[CallForecast], slo: Slo) -> float:
    """The percentile, in seconds, if each call made one attempt at its best standard target."""
    total, low, high = sum(call.weight for call in calls), 1e-4, 1e5
    while high > low * 1.01:
        middle = replace(slo, seconds=math.sqrt(low * high))
        held = sum(call.weight * _alone(call, middle) for call in calls) <= (1 - slo.level) * total
        low, high = (low, math.sqrt(low * high)) if held else (math.sqrt(low * high), high)
    return high


def _alone(call: CallForecast, slo: Slo) -> float:
    plain = [each for each in call.options if each.may_lead and not (each.tier or each.fallback)]
    return min((miss_chance(option, slo, call.spent) for option in plain), default=1.0)


def thinned(calls: Sequence[CallForecast]) -> list[CallForecast]:
    """A few calls that stand for all, since each costs a millisecond or so to plan."""
    if len(calls) <= len(_STRATA):
        return list(calls)
    ordered = sorted(calls, key=lambda call: (call.spent + call.options[0].wait.scale, call.options[0].cost))
    reached = list(accumulate(call.weight for call in ordered))
    kept = []
    for low, high in zip((0.0, *_STRATA), _STRATA, strict=False):
        middle = next(n for n, weight in enumerate(reached) if weight >= (low + high) / 2 * reached[-1])
        kept.append(replace(ordered[middle], weight=high - low))
    return kept


def _ladder(calls: Sequence[CallForecast], ceiling: Ceiling) -> list[Terms]:
    """The terms to try in turn: the least bill, then the least extra spend, and fallbacks last."""
    ladder, options = [Terms()], [option for call in calls for option in call.options]
    if any(len({o.cost - o.premium for o in call.options if not o.fallback}) > 1 for call in calls):
        ladder.append(Terms(thrifty=False))
    if ceiling.fallback_share and any(option.fallback for option in options):
        ladder += [Terms(False, price) for price in _FALLBACK_PRICES]
    return ladder


def stances(
    calls: Sequence[CallForecast], slos: Sequence[Slo], ceiling: Ceiling, margins: Sequence[Margin] = ()
) -> Iterator[Stance]:
    """Search for what to plan for. The last stance is the answer; the others let a caller pause."""
    written, margins = slos, margins or [Margin(1 - slo.level, 1 - slo.level) for slo in slos]
    slos = [replace(slo, level=1 - margin.enough) for slo, margin in zip(written, margins, strict=True)]
    stance, outcomes, terms = Stance.of(written), [], Terms()
    shortfall = math.inf
    for trying in _ladder(calls, ceiling):
        tried = []
        for slo in slos:
            tried.append(hold(calls, slo, ceiling, trying))
            yield stance
        missed = sum(max(1.0, o.miss / (1 - slo.level)) for o, slo in zip(tried, slos, strict=True))
        if missed < shortfall - 1e-6:
            shortfall, outcomes, terms = missed, tried, trying
        if all(outcome.held for outcome in tried):
            break
    limits, reach = list(written), list(stance.reach)
    # A fallback may answer only to be on time.
    sparing = terms._replace(fallback_price=None, load_price=min(1.0, ceiling.extra_cost / _MOST_LOAD))
    for n, (slo, outcome) in enumerate(zip(written, outcomes, strict=True)):
        if not outcome.held and outcome.miss > margins[n].hopeless:
            for nearer in _nearer(calls, slo, ceiling, sparing):
                limits[n], reach[n] = nearer or slo, "nearer" if nearer else "none"
                yield stance
    if "within" not in reach:
        terms = sparing if "nearer" in reach else terms._replace(load_price=sparing.load_price)
    yield Stance(tuple(limits), terms, tuple(reach))


def _nearer(calls: Sequence[CallForecast], slo: Slo, ceiling: Ceiling, terms: Terms) -> Iterator[Slo | None]:
    """Ever better limits to stand in for one that is out of reach; None while none is worth its cost."""
    # A gain must stand out from the luck of the samples, so the tail alone is taken to be a little shorter.
    seen = max(option.wait.count for option in calls[0].options)
    alone = unaided(calls, replace(slo, level=max(0.25, slo.level - math.sqrt((1 - slo.level) / seen) / 2)))
    low = slo.seconds or alone
    choice, gain, trial, high = None, 0.0, alone * _NOTICEABLE, alone * _NOTICEABLE
    while high > low * _PRECISION:
        outcome = hold(calls, replace(slo, seconds=trial), ceiling, terms)
        worth = math.log(alone / trial) - _WORTH * outcome.extra_cost
        if outcome.held and worth > gain:
            choice, gain = replace(slo, seconds=trial), worth
        # The first step may be a dear one, such as a tier for every call, that pays only further on.
        low, high = (low, trial) if outcome.held and (choice is None or gain == worth) else (trial, high)
        trial = math.sqrt(low * high)
        yield choice
    yield choice
