"""From a request and a route's settings to a plan: who runs, in what order, with what head starts."""

from collections.abc import Sequence
from functools import partial

from msgspec import Struct

from headstart.config.schema import Route
from headstart.core.notes.routing import RoutingNote
from headstart.core.record import AttemptRecord
from headstart.core.request import Request
from headstart.core.services import Services
from headstart.providers.target import Target
from headstart.routing.affinity import Affinity, Warmth
from headstart.routing.attempt import Unobserved
from headstart.routing.exploration import Explorer
from headstart.routing.fleet import Fleet
from headstart.routing.goals import Goals
from headstart.routing.hedging import Entrant, Hedging
from headstart.routing.lane import Lane
from headstart.routing.lesson import Lesson, Sizes, visible_tokens
from headstart.routing.placement import Placement
from headstart.routing.profile import Measure
from headstart.routing.race import Plan
from headstart.routing.ranking import RESTING, Ranker, Ranking
from headstart.routing.rating import Kind, Rater
from headstart.wire.fingerprint import BLOCK_BYTES, BYTES_PER_TOKEN, fingerprint, prompt_bytes


class _Choice(Struct):
    """What is found out about one request on the way to its plan. Lanes are known by their indexes."""

    request: Request
    order: list[int]
    prompt: int  # tokens
    blocks: Sequence[int] = ()
    warmth: Warmth | None = None
    ranking: Ranking | None = None

    def sent_before(self, index: int) -> int:
        return self.warmth.tokens[index] if self.warmth else 0


class Planner:
    def __init__(self, route: Route, lanes: Sequence[Lane], fleet: Fleet, services: Services) -> None:
        names, goals = [lane.target.name for lane in lanes], Goals.of(route.budget)
        self._route, self._lanes, self._salt = route, lanes, services.salt
        self._indexes = {name: index for index, name in enumerate(names)}
        self._profiles = [fleet.profile(name) for name in names]
        self._hedging = Hedging(route.race, goals) if route.race and route.race.max_extra != 0 else None
        self._rater = Rater(goals, self._hedging, services.prices if route.pick == "cheapest" else None)
        self._ranker = Ranker(names, self._profiles, route.pick, goals, self._rater, services.clock)
        self._explorer = Explorer(self._profiles, goals, services.clock)
        self._placement = Placement(self._profiles)
        chooses = route.pick != "in-order" and len(lanes) > 1
        forecasts = chooses or (self._hedging and self._hedging.fixed is None)
        for profile in self._profiles:
            profile.consulted |= bool(forecasts)
        self._affinity = Affinity(len(lanes), services.clock) if forecasts else None

    def plan(self, request: Request, targets: Sequence[Target]) -> Plan:
        call, patience = request.call, self._route.timeouts.first_token
        hedging = self._hedging if call.raceable and not request.background else None
        if hedging or patience:
            request = request.streaming()
        if not hedging and self._teaches_nobody(request):
            call.record.routing = RoutingNote("the only target")
            return Plan(request, self._lanes, Unobserved, patience)
        choice = self._size_up(request, targets)
        note = call.record.routing = RoutingNote(self._put_in_order(choice, hedging))
        plan = Plan(
            request, [self._lanes[index] for index in choice.order], partial(self._lesson, choice), patience
        )
        if hedging:
            hedging.count_call(self._profiles)
            spent_ms = call.elapsed_ms()
            plan.head_starts = self._head_starts(choice, hedging, spent_ms / 1000)
            plan.may_hedge = hedging.may_hedge
            note.hedge_due_ms = spent_ms + plan.head_starts[0] * 1000 if plan.head_starts else None
        return plan

    def answered(self, request: Request, winner: AttemptRecord) -> None:
        if winner.outcome == "ok":
            self._rater.answers.append(visible_tokens(winner))
        if self._hedging and not request.background and winner.first_visible_ms is not None:
            self._hedging.count_answer((winner.started_ms + winner.first_visible_ms) / 1000)

    def _teaches_nobody(self, request: Request) -> bool:
        """Whether there is one target, which no route needs a forecast of. A benchmark seeds later runs."""
        alone = len(self._lanes) == 1 and not self._profiles[0].consulted
        return alone and request.call.record.purpose != "bench"

    def _put_in_order(self, choice: _Choice, hedging: Hedging | None) -> str:
        """Give the reason for the first. Targets that lack something that the request offers stay last."""
        order, passed_over = choice.order, choice.request.call.record.passed_over
        if len(order) == 1 or self._route.pick == "in-order":
            return "first in order" if len(order) > 1 else "the only target"
        reserves = [i for i in order[1:] if self._lanes[i].target.name in passed_over] if passed_over else []
        if len(reserves) == len(order) - 1:
            return "the only target that has all that is asked"
        choice.order = order[: len(order) - len(reserves)]
        reason = self._rank(choice, hedging)
        choice.order += reserves
        return reason

    def _size_up(self, request: Request, targets: Sequence[Target]) -> _Choice:
        size = len(prompt_bytes(request))
        choice = _Choice(request, [self._indexes[target.name] for target in targets], size // BYTES_PER_TOKEN)
        if self._affinity and size >= BLOCK_BYTES:
            choice.blocks = memoryview(fingerprint(request, self._salt).prefix_hashes).cast("Q").tolist()
            choice.warmth = self._affinity.look_up(choice.blocks)
        return choice

    def _rank(self, choice: _Choice, hedging: Hedging | None) -> str:
        request, warm = choice.request, False
        measure: Measure = "first_token" if request.stream or request.needs_stream else "whole"
        kind = Kind(request.stream, measure, raced=hedging is not None)
        ranking = choice.ranking = self._ranker.rank(choice.order, kind, choice.prompt, choice.warmth)
        if choice.warmth and self._route.pick == "fastest":
            warm = self._placement.place(ranking, choice.prompt, choice.warmth)
        self._explorer.explore(ranking, choice.prompt, warm=warm, covered=not hedging or hedging.affordable)
        if hedging and not ranking.exploring:
            ranking.pair_leader()
        choice.order = [entry.index for entry in ranking.entries]
        return ranking.reason

    def _head_starts(self, choice: _Choice, hedging: Hedging, spent: float) -> list[float]:
        order, ranking = choice.order, choice.ranking
        backups = max(1, len(order) - 1)
        if ranking and ranking.entries[-1].unfit == RESTING:
            backups = sum(entry.unfit != RESTING for entry in ranking.entries[1:])
        if not backups:
            return []
        if hedging.fixed is not None:
            return [hedging.fixed] * backups
        backup = self._entrant(order[1] if len(order) > 1 else order[0], choice)
        if ranking and ranking.exploring:
            return [hedging.cover(backup)]
        return [hedging.head_start(self._entrant(order[0], choice), backup, spent)]

    def _entrant(self, index: int, choice: _Choice) -> Entrant:
        profile = self._profiles[index]
        return Entrant(profile, profile.uncached(choice.prompt, choice.sent_before(index)))

    def _lesson(self, choice: _Choice, attempt: AttemptRecord) -> Lesson:
        index, answers = self._indexes[attempt.target], self._rater.answers
        profile, sent_before = self._profiles[index], choice.sent_before(index)
        sizes = Sizes(choice.prompt, sent_before, answers[-1] if answers else 0)
        lesson = Lesson(profile, choice.request, attempt, sizes)
        if choice.ranking and not choice.request.background:
            rating = choice.ranking.table.ratings[index]
            lesson.expect_within(rating.at(choice.prompt, profile.ahead) * rating.overdue)
        if self._affinity and choice.blocks:
            self._affinity.remember(choice.blocks, index)
        return lesson
