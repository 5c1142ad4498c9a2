"""Turns what is known of a route's targets into the options of one class of calls."""

import functools
import math
from collections import defaultdict, deque
from collections.abc import Sequence
from statistics import fmean

from msgspec import Struct
from msgspec.structs import replace

from headstart.config.route import Budget
from headstart.core.events import Usage
from headstart.core.record import AttemptRecord
from headstart.core.services import Prices
from headstart.routing.backend import Backend
from headstart.routing.budget.ceiling import Unit
from headstart.routing.budget.schedules import LATER_LEVELS, SAME_TARGET, CallForecast, Option
from headstart.routing.budget.steering import Trust
from headstart.routing.budget.tail import with_power_tail
from headstart.routing.slo import Slo
from headstart.routing.stats.kaplan_meier import KaplanMeier
from headstart.routing.stats.registry import StatsRegistry
from headstart.routing.stats.target_stats import Measure, TargetStats

_USUAL_ANSWER, _LONG_ANSWER = 200, 1000  # tokens, until the route has seen some
_PROMPT_MARGIN = 1.2  # providers may count more tokens than we estimate
_TWIN_AT_BEST = 0.9  # however well it has done, a twin is no help on the day that its target hangs
_FREE = 0.01  # of the dearest attempt: what a free one is planned to cost, since it is still load
_FIRST_TRIES = 4  # of a tier or a fallback, during which it is hoped to be quick
_RETRY_CALLS = 500  # after so many without a try, it is hoped to be so again


class Shape(Struct, frozen=True, gc=False):
    """What calls have in common if they are to share their schedules. Targets are known by their indexes."""

    own: tuple[Slo, ...] | None  # the deadlines of a call that has its own
    among: tuple[int, ...]  # the targets and the fallback that may be used
    leader: int | None  # the one that must go first, if any
    hedged: bool
    prompt: int  # tokens, rounded like those below
    output: int  # the most that the request allows; 0 for no limit
    spent: float  # seconds
    tier: str | None  # that the client asked for
    warm: tuple[int, ...] = ()  # for each of `among`, if any is above 0
    backlog: tuple[int, ...] = ()  # likewise

    def coarse(self) -> "Shape":
        """For traffic so varied that finer classes would each be planned for one call."""
        warm = tuple(self.prompt * (2 * tokens > self.prompt) for tokens in self.warm)
        prompt = max(1, rounded(self.prompt, 1, 128))
        return replace(self, prompt=prompt, warm=tuple(min(n, prompt) for n in warm), backlog=(), output=0)


@functools.lru_cache(4096)
def rounded(amount: float, steps_an_octave: int, fine_above: float) -> int:
    step = round(steps_an_octave * math.log2(1 + amount / fine_above))
    return round(fine_above * (math.pow(2, step / steps_an_octave) - 1))


class Options:
    """Forecasts and prices each way to make an attempt on one route."""

    def __init__(
        self,
        backends: Sequence[Backend],
        registry: StatsRegistry,
        prices: Prices,
        budget: Budget,
        *,
        buys_tiers: bool,
        hedges_targets: bool,
    ) -> None:
        self.names = [backend.target.name for backend in backends]
        self._fallbacks = [backend.fallback for backend in backends]
        self.bills_cancelled = [bool(backend.target.settings.bills_cancelled) for backend in backends]
        self._tiers = [b.target.settings.tiers if buys_tiers and not b.fallback else {} for b in backends]
        self._registry, self.prices, self.hedges_targets = registry, prices, hedges_targets
        self.longest_answer = budget.total_up_to_tokens or math.inf
        self._slowest_pace = 1 / budget.tps_p50 if budget.tps_p50 else math.inf
        self.usual_prices: list[float | None] = [None] * len(backends)
        self.stats = [registry.of(name) for name in self.names]
        self._watched = self.stats + [
            registry.of(name, tier)
            for name, tiers in zip(self.names, self._tiers, strict=True)
            for tier in tiers
        ]
        self.answer_lengths: deque[int] = deque(maxlen=256)
        self.billed_lengths: deque[int] = deque(maxlen=256)  # the same answers, with their reasoning
        self.calls = 0
        self.backlog_matters = False  # some target is slower for having other prompts to read
        self._tried: dict[tuple[int, str | None], int] = {}  # at which call
        # Of the targets together, the fallbacks, and each tier: as a hedge of another, and of its twin.
        self._trust: defaultdict[tuple[bool, str | None], tuple[Trust, Trust]] = defaultdict(
            lambda: (Trust(1.0), Trust(SAME_TARGET))
        )

    @property
    def revision(self) -> int:
        return sum([stats.revision for stats in self._watched])

    @property
    def is_learning(self) -> bool:
        """Whether some target or tier has been tried too seldom to be judged."""
        spares = [stats for stats, fallback in zip(self.stats, self._fallbacks, strict=True) if fallback]
        return any(len(s.series["first_token"]) < 2 * _FIRST_TRIES for s in self._watched if s not in spares)

    def unit(self, fallbacks: bool) -> Unit:
        """Dollars if every price is known, unless all are zero."""
        usage = Usage(input_tokens=1000, output_tokens=1000)
        self.usual_prices = [self.prices.cost(name, usage) for name in self.names]
        costs = [cost for n, cost in enumerate(self.usual_prices) if fallbacks or not self._fallbacks[n]]
        return "usd" if any(costs) and None not in costs else "attempts"

    def revise_forecasts(self) -> None:
        for stats in self._watched:
            stats.series["first_token"].revise()

    def check_backlogs(self) -> None:
        forecasts = [stats.series["first_token"].forecast for stats in self.stats]
        self.backlog_matters = any(forecast and forecast.per_backlog for forecast in forecasts)

    def first_tier(self, index: int) -> str | None:
        return next((tier for tier, multiple in self._tiers[index].items() if multiple >= 1), None)

    def is_fallback(self, index: int) -> bool:
        return self._fallbacks[index]

    def tried(self, index: int, tier: str | None) -> None:
        self._tried[index, tier] = self.calls

    def learn_from_hedges(self, shape: Shape, attempts: Sequence[AttemptRecord]) -> None:
        for place, attempt in enumerate(attempts):
            if attempt.role != "hedge" or attempt.outcome in ("error", "timeout"):
                continue
            index, tier = self.names.index(attempt.target), attempt.tier
            warm = shape.warm[shape.among.index(index)] if shape.warm and index in shape.among else 0
            if option := self._timed(index, tier, shape, [], warm, 0):
                twin = any((other.target, other.tier) == (attempt.target, tier) for other in attempts[:place])
                answered, ran = (
                    attempt.first_token_ms is not None,
                    attempt.first_token_ms or attempt.duration_ms,
                )
                trust = self._trust[self._fallbacks[index], None if shape.tier else tier][twin]
                seen = option.wait.count  # this attempt is among them, and must not count as beyond belief
                trust.count(answered, (seen * option.wait.beyond(ran / 1000) + 1) / (seen + 1))

    def forget_a_little(self) -> None:
        """Or a hedge that has lost our trust could never win it back."""
        for pair in self._trust.values():
            for trust in pair:
                trust.fade(0.25)

    def costs(
        self, shape: Shape, unit: Unit, prompt: int, limit: int, index: int, tier: str | None
    ) -> tuple[float, float]:
        """An attempt's cost with no answer, and with one as long as any of late."""
        name, tier = self.names[index], tier or shape.tier
        if unit == "attempts":
            return self.prices.multiple(name, tier), self.prices.multiple(name, tier)
        seen, prompt = len(self.billed_lengths) >= _FIRST_TRIES, round(prompt * _PROMPT_MARGIN)
        longest = min(max(self.billed_lengths) if seen else _LONG_ANSWER, limit or math.inf)
        unanswered, whole = Usage(input_tokens=prompt), Usage(input_tokens=prompt, output_tokens=int(longest))
        return self.prices.cost(name, unanswered, tier) or 0.0, self.prices.cost(name, whole, tier) or 0.0

    def forecast(self, shape: Shape, slos: Sequence[Slo], unit: Unit, now: float) -> CallForecast | None:
        """None until one of the targets has been seen."""
        lengths = _capped(self.answer_lengths, shape)
        billed = round(fmean(_capped(self.billed_lengths, shape)))
        counted = sorted(n for n in lengths if n <= self.longest_answer) or [int(self.longest_answer)]
        sizes = {
            index: (shape.warm[place] if shape.warm else 0, shape.backlog[place] if shape.backlog else 0)
            for place, index in enumerate(shape.among)
        }
        limit = min(slo.seconds or math.inf for slo in slos)
        counted = counted if any(slo.of == "total" for slo in slos) else []
        seen = {index: self._timed(index, shape.tier, shape, counted, *sizes[index]) for index in shape.among}
        known = [option for index, option in seen.items() if option and not self._fallbacks[index]]
        if not known:
            return None
        usual, options = min(known, key=lambda option: option.wait.median), list[Option]()
        crawling = [option.target for option in known if self._crawls(option.target)]
        crawling = crawling if len(crawling) < len(known) else []
        for index, own in seen.items():
            fallback = self._fallbacks[index]
            leads = shape.leader == index or (shape.leader is None and index not in crawling)
            plain = replace(own or usual, target=index, tier=None, fallback=fallback)
            plain = self._priced(plain, shape, unit, billed, sizes[index][0])
            if fallback:
                cheapest = min((option.cost for option in options), default=plain.cost)
                plain = replace(
                    self._hopeful(plain, own, usual, limit), premium=max(0, plain.cost - cheapest)
                )
            leads_untried = fallback or shape.leader == index
            options.append(replace(plain, may_lead=(leads or fallback) and (bool(own) or leads_untried)))
            for tier, multiple in self._tiers[index].items() if shape.tier is None else ():
                if now >= self._registry.of(self.names[index], tier).breaker.cooldown_until:
                    timed = self._timed(index, tier, shape, counted, *sizes[index])
                    paid = replace(
                        self._hopeful(replace(plain, tier=tier), timed, plain, limit),
                        cost=plain.cost * multiple,
                        loser_cost=plain.loser_cost * multiple,
                        premium=plain.cost * (multiple - 1),
                        may_lead=leads and (bool(own) or shape.leader == index),
                    )
                    options += [paid] * (multiple >= 1)  # a cheaper tier is a slower one
        least = _FREE * max(option.loser_cost for option in options)
        return CallForecast([self._finished(option, shape, least) for option in options], shape.spent)

    def _crawls(self, index: int) -> bool:
        pace = _known(self.stats[index], "pace") if self._slowest_pace < math.inf else None
        return pace is not None and pace.median > self._slowest_pace

    def _timed(
        self, index: int, tier: str | None, shape: Shape, lengths: list[int], warm: int, backlog: int
    ) -> Option | None:
        stats = self._registry.of(self.names[index], tier)
        if not (forecast := stats.series["first_token"].forecast):
            return None
        wait = with_power_tail(forecast.at(self.stats[index].uncached(shape.prompt, warm), 0, backlog))
        thinking = _known(stats, "thinking")
        generation = _generation(thinking, _known(stats, "pace"), lengths) if lengths else None
        return Option(target=index, tier=tier, wait=wait, thinking=thinking, generation=generation)

    def _hopeful(self, option: Option, own: Option | None, standard: Option, limit: float) -> Option:
        """Tiers and fallbacks are seen only when used, so one that is hardly known is given a chance."""
        stale = self.calls - self._tried.get((option.target, option.tier), 0) > _RETRY_CALLS
        if own and own.wait.count >= _FIRST_TRIES and not stale:
            # A fallback answers only to be on time, so its start is not put off on a hope.
            wait = own.wait.scaled(own.wait.scale * (1 - (not option.fallback) / (own.wait.count + 2)))
            return replace(option, wait=wait, thinking=own.thinking, generation=own.generation)
        hope = limit / (10 if option.fallback else 3)
        wait = standard.wait.scaled(standard.wait.scale * min(0.5, hope / standard.wait.median))
        later = standard.generation and standard.generation.scaled(standard.generation.scale / 2)
        return replace(option, wait=wait, generation=later)

    def _priced(self, option: Option, shape: Shape, unit: Unit, output: int, warm: int) -> Option:
        name, stats = self.names[option.target], self.stats[option.target]
        if unit == "attempts":
            multiple = self.prices.multiple(name, shape.tier) if shape.tier else 1.0
            return replace(option, cost=multiple, loser_cost=multiple)
        cached = int(min(warm, shape.prompt) * stats.hit_rate) if stats.reports_cache else 0
        whole = Usage(input_tokens=shape.prompt, cached_tokens=cached, output_tokens=output)
        lost = Usage(input_tokens=shape.prompt, output_tokens=output * self.bills_cancelled[option.target])
        cost, loser_cost = (self.prices.cost(name, usage, shape.tier) or 0.0 for usage in (whole, lost))
        return replace(option, cost=cost, loser_cost=loser_cost)

    def _finished(self, option: Option, shape: Shape, least_cost: float) -> Option:
        apart, twin = self._trust[option.fallback, option.tier]
        hedges = shape.hedged and (option.fallback or self.hedges_targets)
        option = replace(
            option, cost=max(option.cost, least_cost), loser_cost=max(option.loser_cost, least_cost)
        )
        twin_trust = min(twin.value, _TWIN_AT_BEST if len(shape.among) > 1 else 1.0)
        return replace(option, trust=apart.value, twin_trust=twin_trust, may_hedge=hedges)


def _capped(lengths: Sequence[int], shape: Shape) -> list[int]:
    return [min(length, shape.output or length) for length in lengths or [_USUAL_ANSWER]]


def _known(stats: TargetStats, measure: Measure) -> KaplanMeier | None:
    forecast = stats.series[measure].forecast
    return forecast.at() if forecast else None


def _generation(
    thinking: KaplanMeier | None, pace: KaplanMeier | None, lengths: list[int]
) -> KaplanMeier | None:
    """The time from the first token to the last. The logs of length and pace add like errors."""
    if pace is None:
        return thinking
    steps, usual = [], max(1, lengths[len(lengths) // 2])
    for level in LATER_LEVELS:
        length = max(1, lengths[int(level * len(lengths))])
        spread = math.hypot(math.log(length / usual), math.log(pace.quantile(level) / pace.median))
        seconds = usual * pace.median * math.exp(math.copysign(spread, level - 0.5))
        steps.append(seconds + (thinking.quantile(level) if thinking else 0.0))
    return KaplanMeier(steps, list(LATER_LEVELS), len(steps))
