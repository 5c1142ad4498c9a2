"""The route's side of one call's race: it allows hedges and rescues, and learns from every attempt."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from headstart.core.errors import Unavailable
from headstart.core.notes import RoutingNote
from headstart.core.record import AttemptRecord
from headstart.core.request import Request
from headstart.core.tasks import Tasks
from headstart.routing.backend import Backend
from headstart.routing.balance.conversations import Conversations
from headstart.routing.balance.prefix_affinity import PrefixAffinity
from headstart.routing.balance.rating import Rater
from headstart.routing.choice import Choice
from headstart.routing.hedge.attempt import Attempt
from headstart.routing.hedge.buffering import Progress
from headstart.routing.hedge.policy import HedgePolicy
from headstart.routing.hedge.race import Hedge
from headstart.routing.hedge.rescue import Rescuer, by_budget, by_total_budget, next_look
from headstart.routing.short_answers import ShortAnswers
from headstart.routing.slo import Slos
from headstart.routing.stats.kaplan_meier import KaplanMeier
from headstart.routing.stats.registry import StatsRegistry
from headstart.routing.stats.target_stats import AttemptObserver, Sizes, TargetStats, visible_tokens
from headstart.wire.request.output_limit import output_limit

if TYPE_CHECKING:
    from headstart.routing.budget.ticket import Ticket

# A refused hedge is asked for again after this share of the call's wait so far, and these seconds at least.
_RETRY_SHARE, _RETRY_SECONDS = 0.25, 0.05
_UNTAKEN_SECONDS = 0.02  # between looks at whether a prepared answer has been taken
_LEAST_SPAN = 1.0  # seconds over which an answer's speed is measured, since tokens come in bursts


@dataclass(slots=True, kw_only=True)
class RouteState:
    """What one route knows, which its planner reads and each of its calls adds to."""

    backends: Sequence[Backend]
    indexes: dict[str, int]  # by target
    registry: StatsRegistry
    stats: list[TargetStats]
    heeds_health: bool
    slos: Slos
    rater: Rater
    rescuer: Rescuer
    short_answers: ShortAnswers
    tasks: Tasks
    hedging: HedgePolicy | None = None  # where `race` is written by hand
    affinity: PrefixAffinity | None = None
    conversations: Conversations | None = None  # where the targets are not all one model

    def cooling_down(self, index: int, now: float) -> bool:
        return self.heeds_health and now < self.stats[index].breaker.cooldown_until


class CallReferee:
    """Implements `Referee` for one call."""

    def __init__(self, route: RouteState, choice: Choice, note: RoutingNote, ticket: "Ticket | None") -> None:
        self._route, self._choice, self._note, self._ticket = route, choice, note, ticket
        self._attempts: list[AttemptRecord] = []
        # If the first attempt may go unstreamed: the seconds that it has, and those it may spend writing.
        self._within = self._writing = 0.0
        self._times_out = False  # a hung attempt is cut off, for the large targets to take over
        self._overdue: Attempt | None = None  # the latest that has been counted as hung
        self._stalled: Attempt | None = None  # likewise, after its first token
        self._refundable: dict[int, float] = {}  # what was paid for rescues, by their places

    def may_go_unstreamed(self, index: int, within: float) -> bool:
        """Whether the first attempt's whole answer should be here within so many seconds."""
        if self._route.backends[index].target.quirks.always_stream:
            return False
        self._within = within
        writing = self._route.short_answers.writing_time(index, self._choice, within)
        self._writing = writing or 0.0
        return writing is not None

    def observe(self, attempt: AttemptRecord, request: Request) -> AttemptObserver:
        route, choice = self._route, self._choice
        index, tier = route.indexes[attempt.target], attempt.tier or choice.tier
        self._attempts.append(attempt)
        stats, lengths = route.stats[index], route.rater.answer_lengths
        sizes = Sizes(choice.prompt, choice.warmth.tokens[index], lengths[-1] if lengths else 0)
        timed = route.registry.of(attempt.target, tier) if tier else stats
        observer = AttemptObserver(timed, request, attempt, sizes, stats)
        if choice.ranking and not (tier or choice.request.background):
            rating = choice.ranking.table.ratings[index]
            observer.expect_within(rating.at(choice.prompt, stats.backlog) * rating.overdue + self._writing)
        if route.affinity and choice.blocks:
            route.affinity.remember(choice.blocks, index)
        return observer

    def may_hedge(self, hedge: Hedge) -> float:
        if self._choice.request.background:  # a prepared answer that nobody has taken yet
            return _UNTAKEN_SECONDS
        route, request, ticket = self._route, self._choice.request, self._ticket
        index, now = route.indexes[hedge.backend.target.name], request.call.clock()
        allowed = not route.cooling_down(index, now) and (route.hedging is None or route.hedging.affordable)
        allowed = allowed and route.stats[index].quota.admits_hedge(hedge.backend.target, request, now)
        if allowed and (ticket is None or ticket.pay(index, hedge.tier)):
            if route.hedging:
                route.hedging.spend()
            return 0.0
        if ticket and not route.hedging:
            return math.inf  # it was timed for the deadline; later, it would buy little
        return max(_RETRY_SECONDS, (now - request.call.arrived) * _RETRY_SHARE)

    def pick_rescue(self, running: Sequence[Attempt], untried: Sequence[Backend]) -> Backend | None:
        route = self._route
        began = {route.indexes[attempt.record.target]: attempt.started for attempt in running}
        spare = route.rescuer.pick(began, [route.indexes[each.target.name] for each in untried], route.slos)
        return None if spare is None else route.backends[spare]

    def may_rescue(self, silent: Attempt, backend: Backend) -> float:
        if self._choice.request.background:
            return _UNTAKEN_SECONDS
        route, choice, rescuer = self._route, self._choice, self._route.rescuer
        index, spare = route.indexes[silent.record.target], route.indexes[backend.target.name]
        output = output_limit(choice.request) or max(route.rater.answer_lengths, default=0)
        waited = choice.request.call.clock() - silent.started
        patience = rescuer.patience(index, spare, choice, output, waited)
        if waited < patience.due - 1e-3:  # timers are only so exact
            return next_look(waited, patience.due)
        # A client may write any deadline, which alone must not put a target out of service for others.
        overdue = not choice.own_deadline or waited > by_budget(route.slos)
        overdue, ordinary = overdue or rescuer.is_unheard_of(index, waited), waited < patience.hung - 1e-3
        if not (overdue or rescuer.is_unusual(index, waited)):  # nor buy attempts beyond the ceiling
            return next_look(waited, 2 * waited)
        hung = overdue and not ordinary
        if hung and silent is not self._overdue:
            self._overdue = silent
            rescuer.hangs(index, silent.started)
        if spare not in (*choice.order, *choice.later) and (pause := self._until_ready(spare)) > 1e-3:
            return pause
        sure = hung and rescuer.is_sure(index, spare, waited, route.slos)
        if ordinary:
            if not (price := rescuer.take_long_shot()):
                return next_look(waited, patience.hung)
            self._refundable[len(self._attempts)] = price * overdue
        elif not (sure or rescuer.is_free(index, spare, waited)):
            if pause := rescuer.take(index, waited, route.slos, hung=hung):
                return pause
            self._refundable[len(self._attempts)] = overdue
        if route.hedging:
            route.hedging.spend()
        self._note.rescued = True
        return 0.0

    def may_rescue_stall(self, slow: Attempt, backend: Backend, progress: Progress) -> float:
        """For an answer that no client has seen, which may have fallen silent or be crawling."""
        if self._choice.request.background:
            return _UNTAKEN_SECONDS
        route, choice, rescuer = self._route, self._choice, self._route.rescuer
        index, spare = route.indexes[slow.record.target], route.indexes[backend.target.name]
        patience = rescuer.patience(index, spare, choice).hung
        patience = max(patience, 2 * max(route.stats[index].longest_gaps, default=0.0))
        now, slos = choice.request.call.clock(), choice.slos
        silence, taken = now - progress.heard, now - slow.started
        silent = silence >= patience - 1e-3
        if not silent:
            pause = progress.measure(max(patience, _LEAST_SPAN)) if slos.total else math.inf
            late = taken > by_total_budget(slos) and progress.tokens <= (slos.longest_answer or math.inf)
            if not (late and rescuer.is_crawling(index, spare, slos, progress.speed)):
                return min(pause, patience - silence)
        hung = not choice.own_deadline or silence > by_budget(route.slos)
        if hung and slow is not self._stalled:
            self._stalled = slow
            rescuer.hangs(index, slow.started, midway=True)
        if not rescuer.is_free(index, spare):
            if pause := rescuer.take(index, silence if silent else taken, route.slos, hung=silent and hung):
                return pause
            self._refundable[len(self._attempts)] = 1
        self._note.rescued = True
        return 0.0

    def _until_ready(self, index: int) -> float:
        """The seconds until a target's `retry-after` has passed, and its `rpm` and `tpm` have room."""
        stats, request = self._route.stats[index], self._choice.request
        settings, now = self._route.backends[index].target.settings, request.call.clock()
        return max(stats.breaker.retry_at - now, stats.quota.configured_wait(settings, request, now))

    def patience_of_only_target(self) -> float:
        """The seconds after which a lone `easy` target counts as hung. Raises while it is known to hang."""
        route, choice, index = self._route, self._choice, self._choice.order[0]
        if index in route.rescuer.sidelined()[0]:
            raise Unavailable(f"{route.backends[index].target.name} has not answered lately")
        self._times_out = not choice.own_deadline
        return route.rescuer.patience(index, index, choice).hung

    def settle(self) -> None:
        route, request, attempts = self._route, self._choice.request, self._attempts
        if self._times_out and attempts and attempts[0].outcome == "timeout":
            route.rescuer.hangs(self._choice.order[0], request.call.arrived)
        if self._within and attempts:
            route.short_answers.learn(route.indexes[attempts[0].target], attempts[0], self._within)
        winner = _winner_of(attempts)
        if winner and len(attempts) > 1:
            self._estimate_unseen_output(winner)
        if self._ticket:
            self._ticket.settle(attempts, winner, self._note, route.tasks)
        if winner is None or request.call.options.only_reads:
            return
        index = route.indexes[winner.target]
        if winner.outcome == "ok":
            route.rater.answer_lengths.append(visible_tokens(winner))
        if route.conversations and not route.backends[index].fallback:
            route.conversations.remember(request, index)
        if (first := attempts[0]).outcome == "lost" and not (self._overdue or self._choice.own_deadline):
            began = request.call.arrived + first.started_ms / 1000
            route.rescuer.was_beaten(route.indexes[first.target], began, first.duration_ms / 1000)
        if self._note.rescued:
            route.rescuer.refund(sum(paid for n, paid in self._refundable.items() if attempts[n] is winner))
            for lost in (each for each in attempts[1:] if each.outcome == "lost"):
                route.rescuer.was_no_help(route.indexes[lost.target], lost.duration_ms / 1000)
        if winner.role == "hedge" or self._note.bought_tier or self._note.early_fallback:
            self._estimate_savings(winner)

    def _estimate_unseen_output(self, winner: AttemptRecord) -> None:
        """The winner shows how long the answer is that the other attempts had begun."""
        route, length = self._route, winner.usage.output_tokens
        for each in self._attempts:
            if not each.estimated:
                continue
            settings = route.backends[route.indexes[each.target]].target.settings
            if each.first_token_ms is None and winner.outcome == "ok":  # unstreamed: guessed from its time
                each.usage.output_tokens = min(each.usage.output_tokens, length)
            if each.outcome == "lost" and settings.bills_cancelled:
                each.usage.output_tokens = max(each.usage.output_tokens, length)

    def _estimate_savings(self, winner: AttemptRecord) -> None:
        """Compare the call with what its one standard attempt was forecast to do."""
        route, choice, note, first = self._route, self._choice, self._note, self._attempts[0]
        standard = choice.order[0]
        replaced = route.indexes[first.target] != standard or bool(first.tier and not choice.tier)
        failed_over = winner.role == "fallback" or first.outcome in ("error", "timeout")
        if winner.first_token_ms is None or failed_over or not (replaced or winner is not first):
            return
        took = (winner.started_ms + winner.first_token_ms - first.started_ms) / 1000
        wait = self._standard_wait(standard)
        if wait is None or (not replaced and wait.beyond(took) < 1e-6):
            wait = KaplanMeier.estimate([(took, True)])  # past all that was ever seen, assume a heavy tail
        still_waiting = 1.0 if replaced else wait.beyond(took)
        note.saved_ms = max(0.0, wait.quantile(1 - still_waiting / 2) - took) * 1000
        slo = choice.slos.ranked_on(choice.request.stream)
        slo = slo if slo.seconds else choice.slos.ranked_on(stream=True)
        reached = winner.first_visible_ms if slo.of == "ttft" else winner.duration_ms
        if slo.seconds and reached is not None:
            to_spare = slo.seconds - (winner.started_ms + reached) / 1000
            note.saved_chance = wait.beyond(took + to_spare) / still_waiting if to_spare >= 0 else 0.0

    def _standard_wait(self, index: int) -> KaplanMeier | None:
        stats, choice = self._route.stats[index], self._choice
        forecast = stats.series["first_token"].forecast
        return forecast.at(stats.uncached(choice.prompt, choice.warmth.tokens[index])) if forecast else None


def _winner_of(attempts: Sequence[AttemptRecord]) -> AttemptRecord | None:
    """The last to finish its answer, or else the first to begin one."""
    for attempt in reversed(attempts):
        if attempt.outcome == "ok":
            return attempt
    return next((each for each in attempts if each.first_token_ms is not None), None)
