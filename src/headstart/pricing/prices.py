"""Works out what attempts and calls cost. An unknown price is None, never 0."""

import asyncio
import os
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from headstart.config.schema import Config
from headstart.core.events import Usage
from headstart.core.record import AttemptRecord, CallRecord
from headstart.pricing.rates import FREE, Rates, banded_cost, configured
from headstart.providers.lineage import Ancestor, lineage
from headstart.providers.listing import ModelFacts

_PERIOD = 1800  # seconds; some prices change with the date or the time of day
_MAX_TARGETS = 4096  # clients choose the names


class _Price(NamedTuple):
    bands: Sequence[Rates]  # empty where it is unknown
    multiple: float  # of the standard tier's


class PriceBook:
    """Each target's price: the user's own, or the one that its provider lists, or the published one."""

    def __init__(self, config: Config, environ: Mapping[str, str] = os.environ) -> None:
        self._config, self._environ, self.facts = config, environ, ModelFacts()
        # By target and tier: when the price holds, whether the price list was asked for it, and the price.
        self._known: dict[tuple[str, str | None], tuple[object, bool, _Price]] = {}

    def configure(self, config: Config) -> None:
        self._config, self._known = config, {}

    def cost(self, target: str, usage: Usage, tier: str | None = None) -> float | None:
        """Dollars, without waiting: None where the price is unknown, or not loaded yet."""
        return banded_cost(self._price(target, tier, time.time(), load=False).bands, usage)

    def multiple(self, target: str, tier: str | None) -> float:
        """A service tier's price over the standard one; 1 where it is unknown."""
        return self._price(target, tier, time.time(), load=False).multiple if tier else 1.0

    async def cost_once_loaded(self, target: str, usage: Usage, tier: str | None = None) -> float | None:
        """Like `cost`, for those who can wait while the price list loads."""
        if (cost := self.cost(target, usage, tier)) is not None or self.facts.published:
            return cost
        await asyncio.to_thread(self.load, [target])
        return self.cost(target, usage, tier)

    def cost_if_loaded(self, call: CallRecord) -> float | None:
        """`known_cost` without waiting; None if the price list may yet add to it."""
        costs = [
            each.cost_usd or self.cost(each.target, each.usage, each.billed_tier) for each in call.attempts
        ]
        return sum(filter(None, costs), 0.0) if self.facts.published or None not in costs else None

    async def known_cost(self, call: CallRecord) -> float:
        """Of the attempts that have a price, before the call is settled."""
        costs = [
            each.cost_usd or await self.cost_once_loaded(each.target, each.usage, each.billed_tier)
            for each in call.attempts
        ]
        return sum(filter(None, costs), 0.0)

    def load(self, targets: Sequence[str]) -> None:
        """Make `cost` ready for these targets. Like `settle`, this may block while the price list loads."""
        for target in targets:
            self._price(target, None, time.time(), load=True)

    def settle(self, call: CallRecord) -> None:
        """Fill in the costs. A call without attempts, such as a cache hit, costs nothing."""
        total = losers = 0.0
        known, parts = True, call.parts
        for attempt in call.attempts:
            if attempt.cost_usd is None:
                attempt.cost_usd = self._attempt_cost(attempt, call.time)
            unheard = not any(attempt is part for part in parts)
            if attempt.cost_usd is None:
                if unheard:  # its unknown price need not hide the answer's
                    call.cost_estimated = True
                else:
                    known = False
            elif attempt.cost_usd:
                total += attempt.cost_usd
                losers += attempt.cost_usd if unheard and not attempt.failed else 0.0
                call.cost_estimated |= attempt.estimated
        call.cost_usd = total if known else None
        call.loser_cost_usd = losers

    def _attempt_cost(self, attempt: AttemptRecord, when: float) -> float | None:
        usage = attempt.usage
        if attempt.outcome != "ok" and not (usage.input_tokens or usage.output_tokens):
            return 0.0  # refused, or never sent
        return banded_cost(self._price(attempt.target, attempt.billed_tier, when, load=True).bands, usage)

    def _price(self, target: str, tier: str | None, when: float, *, load: bool) -> _Price:
        known, edition = self._known, (when // _PERIOD, self.facts.revision)
        entry, final = known.get((target, tier)), load or self.facts.published
        if entry and entry[0] == edition and (entry[1] or not final):
            return entry[2]
        if len(known) >= _MAX_TARGETS:
            known.clear()
        provider, _, model = target.partition("/")
        price = self._look_up(lineage(self._config, provider, model, self._environ), tier, when, load)
        known[target, tier] = (edition, final, price)
        return price

    def _look_up(self, line: Sequence[Ancestor], tier: str | None, when: float, load: bool) -> _Price:
        standard = next(filter(None, (self._standard(each, when, load) for each in line)), ())
        if tier is None:
            return _Price(standard, 1.0)
        multiple = next((each.written.tiers[tier] for each in line if tier in each.written.tiers), None)
        for each in line if multiple is None else ():
            paid, usual = (self._published(each, when, load, name) for name in (tier, None))
            if paid and usual[0].input:
                multiple = paid[0].input / usual[0].input
                if standard == usual:
                    return _Price(paid, multiple)
                break
        if multiple is None:
            multiple = next(
                (each.entry.tier_prices[tier] for each in line if tier in each.entry.tier_prices), 1
            )
        return _Price([rates.times(multiple) for rates in standard], multiple)

    def _standard(self, model: Ancestor, when: float, load: bool) -> Sequence[Rates]:
        if model.written.prices:
            return [configured(model.written.prices)]
        if model.kind == "local":
            return [FREE]
        published, listed = self._published(model, when, load), self.facts.listed(model).prices
        # The provider's own list is the fresher, but only the published one has rates for long prompts.
        if listed and not any(
            (listed.input, listed.output) == (each.input, each.output) for each in published
        ):
            return [configured(listed)]
        return published

    def _published(self, model: Ancestor, when: float, load: bool, tier: str | None = None) -> list[Rates]:
        if not (model.listed_as and (load or self.facts.published)):
            return []
        from headstart.pricing.price_list import published

        self.facts.published = True
        return [rates.times(model.premium) for rates in published(model.listed_as, model.model, when, tier)]
