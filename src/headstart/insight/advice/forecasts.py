"""Rebuilds from a route's records what its controller plans with: each call's options, timed and priced."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from headstart.core.events import Usage
from headstart.core.record import AttemptRecord, CallRecord
from headstart.insight.advice.speeds import AttemptRun, Floats
from headstart.insight.advice.survival import Curve, fit_curve, smoothed
from headstart.insight.advice.traffic import Traffic, floats
from headstart.routing.budget.frontier import thinned
from headstart.routing.budget.schedules import SAME_TARGET, CallForecast, Option
from headstart.routing.budget.steering import Trust
from headstart.routing.slo import Slo
from headstart.routing.stats.forecast import Forecast, Sample
from headstart.routing.stats.kaplan_meier import KaplanMeier

MIN_ANSWERS = 3  # with fewer, a tier or a fallback counts as untried
_OWN_ATTEMPTS = 100  # with fewer on this route, other routes' attempts at the target count too
_MAX_ATTEMPTS = 1000
_INSTANT = 1e-4  # seconds; waits are compared by ratio, so none may be zero


class Offer(NamedTuple):
    """A target at one service tier; None is the standard one."""

    target: str
    tier: str | None = None

    def __str__(self) -> str:
        return f"{self.target}'s {self.tier} tier" if self.tier else self.target


Attempts = Mapping[Offer, Sequence[tuple[CallRecord, AttemptRecord]]]


def attempts_by_offer(calls: Iterable[CallRecord]) -> Attempts:
    """Those that say something of a wait. One that lost or timed out was at least that slow."""
    found = defaultdict(list)
    for call in calls:
        for attempt in call.attempts:
            if attempt.outcome != "error" or attempt.first_token_ms is not None:
                found[Offer(attempt.target, attempt.tier)].append((call, attempt))
    return found


class _Timing:
    """One offer's wait for a first token, and the time from there to what the client waits for."""

    def __init__(self, tried: Sequence[tuple[CallRecord, AttemptRecord]], like: "_Timing | None") -> None:
        samples = [_sample(call, attempt) for call, attempt in tried]
        self.answers = sum(not sample.cut_short for sample in samples)
        # A few attempts cannot show how the wait grows with the prompt.
        self._line: Forecast = (
            like._line if like and self.answers < _OWN_ATTEMPTS / 4 else Forecast.fit(samples)
        )
        typical = floats(self._line.typical(sample.prompt, sample.output) for sample in samples)
        ratios = floats(sample.seconds for sample in samples) / typical
        cut_short = np.array([sample.cut_short for sample in samples])
        self._curve: Curve = fit_curve(ratios, cut_short, like._curve if like else None)
        # The planner takes whichever offer looks best, and one that is seldom seen often does so by luck.
        doubt = math.exp(self._curve.spread / math.sqrt(len(samples)))
        self._spread = smoothed(ratios, cut_short, self._curve).scaled(doubt)
        self._served = [(call, each) for call, each in tried if each.outcome == "ok" and call.outcome == "ok"]
        self._like = like
        self.twin_trust = Trust(1 - _clumping(ratios[~cut_short]))
        for (call, attempt), ratio, cut in zip(tried, ratios, cut_short, strict=True):
            first = call.attempts[0]
            if attempt.role == "hedge" and (first.target, first.tier) == (attempt.target, attempt.tier):
                self.twin_trust.count(not cut, self._spread.beyond(ratio))

    def wait(self, sample: Sample) -> KaplanMeier:
        return self._spread.scaled(self._spread.scale * self._line.typical(sample.prompt, sample.output))

    def rest(self, slo: Slo, longest_answer: float) -> KaplanMeier | None:
        """From the first token to the first visible output, or to the end."""
        seconds = []
        for call, attempt in self._served:
            until = call.ttft_ms if slo.of == "ttft" else call.total_ms
            if until is not None and (slo.of == "ttft" or call.output_tokens <= longest_answer):
                seconds.append(max(0.0, until - attempt.started_ms - (attempt.first_token_ms or 0)) / 1000)
        if len(seconds) < MIN_ANSWERS and self._like:
            return self._like.rest(slo, longest_answer)
        if max(seconds, default=0) < 0.005:
            return None
        return KaplanMeier.estimate((max(each, _INSTANT), False) for each in seconds)


class RouteForecast:
    """What each of a route's targets, tiers and fallbacks would take and cost for the route's own calls."""

    def __init__(self, traffic: Traffic, everywhere: Attempts) -> None:
        self._traffic, route = traffic, traffic.route
        names = {*traffic.targets, *traffic.fallbacks}
        # The others were answered by a cache, or by the small targets of `easy`.
        self.calls = [c.record for c in traffic.upstream if c.record.attempts[0].target in names]
        self._own, self._everywhere = attempts_by_offer(self.calls), everywhere
        self._timings: dict[Offer, _Timing | None] = {}
        self._longest_answer = (route.budget and route.budget.total_up_to_tokens) or float("inf")
        # Errors leave no waits, so a target that only fails would pass for an untried one.
        failing = {name for name, trouble in traffic.down.items() if not trouble.silent}
        failing -= {self.usual.target} if self._own else set()
        targets = {name: target for name, target in traffic.targets.items() if name not in failing}
        targets = targets or dict(traffic.targets)
        self.offers = [Offer(name) for name in targets] + [
            Offer(name, tier)
            for name, target in targets.items()
            for tier, multiple in target.settings.tiers.items()
            if multiple >= 1
        ]
        self.reserves = [Offer(name) for name in traffic.fallbacks if name not in failing][:1]

    @cached_property
    def usual(self) -> Offer:
        """The offer that answers most of the route's calls."""
        return max(self._own, key=lambda offer: sum(each.outcome == "ok" for _, each in self._own[offer]))

    def answers(self, offer: Offer) -> int:
        timing = self._timing(offer)
        return timing.answers if timing else 0

    def for_objective(self, slo: Slo, only: Offer | None = None, priced: bool = True) -> list[CallForecast]:
        """A few weighted calls that stand for all. `only` asks how they would do at that one target."""
        offers = [only] if only else [o for o in self.offers + self.reserves if self._is_usable(o)]
        quoted = [self._cost(offer, Usage(1000, output_tokens=1000)) for offer in offers]
        in_dollars = priced and any(quoted) and None not in quoted
        templates = [self._template(offer, slo, offers) for offer in offers]
        return thinned([self._call(call, offers, templates, in_dollars) for call in self.calls])

    def dollars(self, offer: Offer) -> float | None:
        """What the route's calls would cost with one attempt each, there."""
        costs = [self._cost(offer, _usage(call)) for call in self.calls]
        return None if None in costs else sum(filter(None, costs))

    def _is_usable(self, offer: Offer) -> bool:
        """An untried target is taken to be like the usual one, which a tier or a fallback is not."""
        return (offer in self.offers and not offer.tier) or self.answers(offer) >= MIN_ANSWERS

    def _timing(self, offer: Offer) -> _Timing | None:
        if offer not in self._timings:
            tried = self._own.get(offer, ())
            if len(tried) < _OWN_ATTEMPTS:
                tried = max(tried, self._everywhere.get(offer, ()), key=len)
            like = None if offer == self.usual else self._timing(self.usual)
            self._timings[offer] = _Timing(tried[-_MAX_ATTEMPTS:], like) if tried else None
        return self._timings[offer]

    def _template(self, offer: Offer, slo: Slo, offers: Sequence[Offer]) -> tuple[_Timing, Option]:
        route, timing = self._traffic.route, self._timing(offer) or self._timing(self.usual)
        assert timing
        rest = timing.rest(slo, self._longest_answer)
        fallback = offer in self.reserves and len(offers) > 1
        in_turn = route.pick != "fastest" and offer.target != self.usual.target and len(offers) > 1
        return timing, Option(
            target=offers.index(Offer(offer.target)),
            tier=offer.tier,
            wait=timing.wait(Sample(0, 0)),
            thinking=rest if slo.of == "ttft" else None,
            generation=rest if slo.of == "total" else None,
            fallback=fallback,
            may_lead=fallback or not in_turn,
            may_hedge=not self._traffic.never_races and not self._is_lone_and_limited(offer),
            twin_trust=timing.twin_trust.value,
        )

    def _is_lone_and_limited(self, offer: Offer) -> bool:
        """A second attempt is no use where it would wait for the same slots as the first."""
        targets = self._traffic.targets
        target = targets.get(offer.target) if len(targets) == 1 else None
        return target is not None and bool(
            target.provider.endpoint is None or target.settings.max_concurrency
        )

    def _call(
        self,
        call: CallRecord,
        offers: Sequence[Offer],
        templates: Sequence[tuple[_Timing, Option]],
        in_dollars: bool,
    ) -> CallForecast:
        # Attempts that failed outright were time lost before the race began.
        first = next((each for each in call.attempts if each.outcome != "error"), call.attempts[-1])
        sample, usage, options = _sample(call, call.serving or first), _usage(call), list[Option]()
        for offer, (timing, template) in zip(offers, templates, strict=True):
            if in_dollars:
                target = self._traffic.targets.get(offer.target)
                lost = usage if target and target.settings.bills_cancelled else Usage(usage.input_tokens)
                cost, loser = (self._cost(offer, each) or 0.0 for each in (usage, lost))
            else:
                cost = loser = self._traffic.prices.multiple(offer.target, offer.tier)
            standard = options[template.target].cost if offer.tier else cost
            if template.fallback:
                standard = min(cost, *(option.cost for option in options))
            wait = timing.wait(sample)
            options.append(replace(template, wait=wait, cost=cost, loser_cost=loser, premium=cost - standard))
        return CallForecast(options, first.started_ms / 1000)

    def _cost(self, offer: Offer, usage: Usage) -> float | None:
        return self._traffic.prices.cost(offer.target, usage, offer.tier)


def _clumping(waits: Floats) -> float:
    """How far one wait's rank predicts the next one's. Twin attempts share at least so much of their luck."""
    if len(waits) < _OWN_ATTEMPTS or not np.ptp(waits):
        return 1 - SAME_TARGET
    ranks = waits.argsort(kind="stable").argsort()
    return min(max(0.0, float(np.corrcoef(ranks[:-1], ranks[1:])[0, 1])), 0.9)


def _sample(call: CallRecord, attempt: AttemptRecord) -> Sample:
    waited = attempt.duration_ms if attempt.first_token_ms is None else attempt.first_token_ms
    output = 0 if attempt.streamed or call.stream else call.output_tokens
    prompt = AttemptRun.of(call, attempt).uncached_tokens
    return Sample(call.time, max(waited / 1000, _INSTANT), attempt.first_token_ms is None, prompt, output)


def _usage(call: CallRecord) -> Usage:
    return Usage(call.input_tokens, call.cached_tokens, output_tokens=call.output_tokens)
