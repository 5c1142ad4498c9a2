"""One call under a budget: its schedule, what it has drawn on the ceiling, and the reckoning at its end."""

from collections.abc import Sequence
from operator import itemgetter

from headstart.core.notes import RoutingNote
from headstart.core.record import AttemptRecord
from headstart.core.tasks import Tasks
from headstart.prompt.tokens import Estimate
from headstart.routing.budget.ceiling import bill
from headstart.routing.budget.controller import Controller
from headstart.routing.budget.options import Shape
from headstart.routing.budget.schedules import Schedule
from headstart.routing.choice import Choice
from headstart.routing.stats.target_stats import visible_tokens
from headstart.wire.request.output_limit import output_limit

_SURE_PART = 0.5  # of a prompt's estimated cost, which is earned on as soon as the call arrives
_UNSEEN_START = 0.6  # of the limit: when a call is hedged before any target has been seen

Step = tuple[int, str | None, float]  # an attempt's target and tier, and the seconds until it starts


class Ticket:
    """Plans one call, pays for each attempt that is not standard as it starts, and settles afterwards."""

    def __init__(self, controller: Controller, choice: Choice, shape: Shape) -> None:
        self._controller, self._choice, self._shape = controller, choice, shape
        self._class = controller.admit(shape, choice.out)
        self._money, self._unit = controller.money, controller.unit  # a later call may replace them
        self._standard = choice.order[0]
        self._advanced, self._taken, self._fallbacks = float(self._unit == "attempts"), 0.0, 0
        if self._unit == "usd":
            least = (
                self._class.menu.least if self._class else min(self._costs(n, None)[0] for n in shape.among)
            )
            self._advanced = _SURE_PART * least
        self._money.advance(self._advanced)
        if controller.fallbacks.share:
            controller.fallbacks.advance(1)
        self._schedule: Schedule | None = None
        self.bought: str | None = None  # a tier
        self.steps = self._plan()

    @property
    def miss_chance(self) -> float | None:
        return max(self._schedule.misses) if self._schedule else None

    def _plan(self) -> list[Step]:
        calls, choice, controller = self._class, self._choice, self._controller
        if calls is None:
            return self._without_forecasts()
        first, options = self._standard, calls.menu.call.options
        schedule = controller.choose(calls, first, forced=choice.exploring, attached=choice.attached)
        leader = options[schedule.steps[0][0]]
        if not (choice.exploring or choice.attached):
            controller.leader = leader.target
        if len(schedule.steps) == 1 and not (leader.tier or leader.fallback):  # as most calls are
            self._standard, self._schedule = leader.target, schedule
            return [(leader.target, None, 0.0)]
        self._standard = first if leader.fallback else leader.target
        if (leader.tier or leader.fallback) and not self.pay(leader.target, leader.tier, leads=True):
            schedule = controller.unpaid(calls, self._standard)
        self._schedule = schedule
        return [(options[index].target, options[index].tier, start) for index, start in schedule.steps]

    def _without_forecasts(self) -> list[Step]:
        order, shape = self._choice.order, self._shape
        if not (shape.hedged and self._controller.options.hedges_targets):
            return [(order[0], None, 0.0)]
        limit = min(slo.seconds or 0.0 for slo in shape.own or self._controller.slos)
        tier = None if len(order) > 1 or shape.tier else self._controller.options.first_tier(order[0])
        return [(order[0], None, 0.0), (order[1 % len(order)], tier, limit * _UNSEEN_START)]

    def pay(self, target: int, tier: str | None, *, leads: bool = False) -> bool:
        """Set aside the most that this attempt could add, if the ceiling allows."""
        controller, most = self._controller, self._most_extra(target, tier, leads)
        fallback = controller.options.is_fallback(target)
        if self._choice.request.background or not controller.fallbacks.covers(fallback):
            return False
        if not self._money.take(most):
            return False
        controller.fallbacks.take(fallback)
        controller.options.tried(target, tier)
        self._taken += most
        self._fallbacks += fallback
        self.bought = tier or self.bought
        return True

    def _costs(self, target: int, tier: str | None) -> tuple[float, float]:
        prompt, limit = Estimate(self._choice.request).likely, output_limit(self._choice.request)
        return self._controller.options.costs(self._shape, self._unit, prompt, limit, target, tier)

    def _most_extra(self, target: int, tier: str | None, leads: bool) -> float:
        """Less what the call itself is sure to earn: a longer answer costs more, and earns more too."""
        costs, share = self._costs, self._money.share
        (lost, won), (leader_lost, leader_won) = costs(target, tier), costs(self._standard, None)
        short, long = min(costs(target, None), costs(self._standard, None), key=itemgetter(1))
        if leads:
            unearned = max(lost - short - share * short, won - long - share * long)
            return max(0.0, unearned + share * self._advanced)
        earned = 0.0 if self._taken else share * (long - short)
        in_full = self._controller.options.bills_cancelled
        if_it_wins = (leader_won if in_full[self._standard] else leader_lost) + won - long
        if_it_loses = won if in_full[target] else lost
        return max(lost, leader_lost + lost - short, max(if_it_wins, if_it_loses) - earned)

    def settle(
        self, attempts: Sequence[AttemptRecord], winner: AttemptRecord | None, note: RoutingNote, tasks: Tasks
    ) -> None:
        controller, options = self._controller, self._controller.options
        base = extra = 0.0
        taken_up = not self._choice.request.background  # a prepared answer may not be, and then earns nothing
        if attempts and taken_up:
            standard, bought = options.names[self._standard], self.bought is not None
            base, extra = bill(attempts, standard, bought, options.prices, self._unit)
        self._money.settle(
            advanced=self._advanced, cost=base, taken=self._taken, spent=extra, rescued=note.rescued
        )
        note.base_cost, note.extra_cost, note.cost_unit = base, extra, self._unit
        note.bought_tier, note.ceiling = self.bought, self._money.share
        if self._fallbacks and winner and winner.role != "fallback":
            note.early_fallback = options.is_fallback(options.names.index(winner.target))
        if controller.fallbacks.share:
            controller.fallbacks.settle(advanced=1, cost=1, taken=self._fallbacks, spent=note.early_fallback)
        if winner and winner.outcome == "ok":
            options.answer_lengths.append(visible_tokens(winner))
            options.billed_lengths.append(winner.usage.output_tokens)
        if len(attempts) > 1:
            options.learn_from_hedges(self._shape, attempts)
        if self._shape.own is None and taken_up:
            self._count_misses(attempts, winner, note)
        if self._class:
            controller.catch_up(self._class, tasks)

    def _count_misses(
        self, attempts: Sequence[AttemptRecord], winner: AttemptRecord | None, note: RoutingNote
    ) -> None:
        """A call that ended without an answer is a miss if it was late by then, and else says nothing."""
        controller, began, schedule = self._controller, winner, self._schedule
        planned = self._class.menu.slos if self._class else None
        if winner and winner.role == "resume":
            began = next((each for each in attempts if each.first_visible_ms is not None), winner)
        for n, slo in enumerate(controller.slos):
            if slo.of == "ttft" and began and began.first_visible_ms is not None:
                taken, known = began.started_ms + began.first_visible_ms, True
            elif slo.of == "total" and winner and visible_tokens(winner) > controller.options.longest_answer:
                continue
            else:
                taken, known = self._choice.request.call.elapsed_ms(), bool(winner and winner.outcome == "ok")
            missed = taken > 1000 * (slo.seconds or 0.0)
            if known or missed:
                comparable = planned and planned[n] is slo  # and not a longer limit that stands in for it
                forecast = schedule.misses[n] if schedule and comparable else None
                controller.error_budgets[n].count(missed, forecast)
                if missed:
                    self._money.count_miss(rescued=note.rescued)
                    controller.missed(controller.error_budgets[n])
