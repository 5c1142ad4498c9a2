"""Sets up a route's controller from its settings, and sorts each call into a class for it."""

import math
from collections.abc import Sequence

from msgspec.structs import replace

from headstart.config.route import Budget, Route
from headstart.core.services import Services
from headstart.routing.backend import Backend
from headstart.routing.budget.controller import Controller
from headstart.routing.budget.options import Options, Shape, rounded
from headstart.routing.budget.ticket import Ticket
from headstart.routing.choice import Choice
from headstart.routing.hedge.policy import AUTO_MAX_EXTRA
from headstart.routing.stats.registry import StatsRegistry
from headstart.routing.stats.target_stats import TargetStats
from headstart.wire.request.output_limit import output_limit

_MAX_TARGETS = 3  # that one call's schedules are made of; planning takes time as their square
_DEADLINE_STEPS = 8  # in an octave
_SPENT_STEPS = 32  # in a budget's limit


def ceiling_of(route: Route) -> float:
    """The share that a route may spend on speed. Without `max_extra_cost`, it is its `race` table's cap."""
    written, race = route.budget.max_extra_cost if route.budget else 0.0, route.race
    if written or not race:
        return written
    if race.head_start.seconds is not None:
        return 1.0
    return AUTO_MAX_EXTRA if race.max_extra is None else race.max_extra


class BudgetLever:
    """A route's budget as a lever: it gives each call a `Ticket`."""

    def __init__(
        self, route: Route, backends: Sequence[Backend], registry: StatsRegistry, services: Services
    ) -> None:
        budget = route.budget or Budget()
        ceiling, buys = ceiling_of(route), budget.max_extra_cost > 0
        hedges_targets = ceiling > 0
        priced = buys or (route.pick == "cheapest" and not (ceiling or budget.max_fallback_share))
        self._keeps_order = route.pick == "in-order" or (route.pick == "cheapest" and not priced)
        self._fallbacks = {n for n, b in enumerate(backends) if b.fallback and budget.max_fallback_share}

        def make() -> Controller:
            options = Options(
                backends, registry, services.prices, budget, buys_tiers=buys, hedges_targets=hedges_targets
            )
            # With no money at all, a fallback may still start early, for as many calls as it may answer.
            return Controller(budget, options, ceiling or budget.max_fallback_share, priced, services)

        targets = [
            (
                each.target.name,
                each.target.settings.tiers,
                each.target.settings.bills_cancelled,
                each.fallback,
            )
            for each in backends
        ]
        self.controller = services.state.keep("budget", (targets, budget, ceiling, priced), make)

    def admit(self, choice: Choice, *, hedged: bool) -> Ticket:
        controller, among = self.controller, self._candidates(choice)
        if self._fallbacks:
            among += [n for n in choice.later if n in self._fallbacks and n not in choice.out][:1]
        own, slos, request = None, controller.slos, choice.request
        if choice.own_deadline:
            limits = (*choice.slos.ttft, *choice.slos.total)
            own = slos = tuple(replace(slo, seconds=_rounded_down(slo.seconds or 0.0)) for slo in limits)
        step = (slos[0].seconds or 0.0) / _SPENT_STEPS
        elapsed = request.call.elapsed_ms() / 1000 - request.call.options.lead  # the budget runs from Enter
        steps = round(elapsed / step)
        spent = steps and max(-_SPENT_STEPS, min(steps, 2 * _SPENT_STEPS)) * step
        options, warmth = controller.options, choice.warmth.tokens
        warm = tuple([rounded(warmth[n], 3, 512) for n in among]) if choice.blocks and any(warmth) else ()
        backlog = tuple([_backlog(options.stats[n]) for n in among]) if options.backlog_matters else ()
        leader, prompt = choice.order[0] if self._keeps_order else None, rounded(choice.prompt, 5, 128) or 1
        output = rounded(output_limit(request), 1, 8) if slos[-1].of == "total" else 0
        shape = Shape(own, tuple(among), leader, hedged, prompt, output, spent, choice.tier, warm, backlog)
        return Ticket(controller, choice, shape)

    def _candidates(self, choice: Choice) -> list[int]:
        """The first in rank, and of the others the cheapest and the quickest."""
        order, ranking = choice.order, choice.ranking
        if ranking and ranking.entries[-1].outage:  # it has gone silent, which its forecast cannot show yet
            order = [order[0], *[entry.index for entry in ranking.entries[1:] if not entry.outage]]
        if len(order) <= _MAX_TARGETS or not ranking:
            return sorted(order[:_MAX_TARGETS])
        ratings, prices = ranking.table.ratings, self.controller.options.usual_prices
        quickest = sorted(order, key=lambda index: ratings[index].fixed)
        cheapest = min(quickest, key=lambda index: prices[index] or 0.0)
        return sorted(list(dict.fromkeys([choice.order[0], cheapest, *quickest]))[:_MAX_TARGETS])


def _backlog(stats: TargetStats) -> int:
    """0 for a target that is no slower for having other prompts to read."""
    forecast = stats.backlog and stats.series["first_token"].forecast
    return rounded(stats.backlog, 1, 64) if forecast and forecast.per_backlog else 0


def _rounded_down(seconds: float) -> float:
    """So that calls whose deadlines are much alike share their schedules."""
    return max(0.001, math.pow(2, math.floor(_DEADLINE_STEPS * math.log2(seconds)) / _DEADLINE_STEPS))
