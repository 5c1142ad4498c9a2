"""From a request and a route's settings to a plan: who runs, in what order, with what head starts."""

from collections.abc import Sequence

from headstart.config.schema import Route
from headstart.core.notes.routing import RoutingNote
from headstart.core.record import AttemptRecord
from headstart.core.request import Request
from headstart.core.services import Services
from headstart.providers.target import Target
from headstart.routing.affinity import Affinity, Warmth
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


class _Choice:
    """What is found out about one request on the way to its plan."""

    __slots__ = ("blocks", "prompt", "ranking", "warmth")

    def __init__(self, prompt: int) -> None:
        self.prompt = prompt
        self.blocks: Sequence[int] = ()
        self.warmth: Warmth | None = None
        self.ranking: Ranking | None = None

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
        self._explorer = Explorer(self._profiles, services.clock)
        self._placement = Placement(self._profiles)
        chooses = route.pick != "in-order" and len(lanes) > 1
        forecasts = chooses or (self._hedging and self._hedging.fixed is None)
        fleet.consulted |= bool(forecasts)
        self._affinity = Affinity(len(lanes), services.clock) if forecasts else None

    def plan(self, request: Request, targets: Sequence[Target]) -> Plan:
        call, patience = request.call, self._route.timeouts.first_token
        hedging = self._hedging if call.raceable and not request.background else None
        if hedging or patience is not None:
            request = request.streaming()
        if hedging and hedging.allowance:
            hedging.allowance.earn(sum([profile.in_flight for profile in self._profiles]))
        choice = self._size_up(request)
        order = [self._indexes[target.name] for target in targets]
        note = call.record.routing = RoutingNote("first in order" if len(order) > 1 else "the only target")
        if self._route.pick != "in-order" and len(order) > 1:
            ranking = choice.ranking = self._rank(request, order, choice, hedging)
            order, note.reason = [entry.index for entry in ranking.entries], ranking.reason
        lanes = [self._lanes[index] for index in order]
        plan = Plan(request, lanes, lambda attempt: self._lesson(request, attempt, choice), patience)
        if hedging and (head_starts := self._head_starts(hedging, order, choice, call.elapsed_ms() / 1000)):
            plan.head_starts, plan.may_hedge = head_starts, hedging.may_hedge
            note.hedge_due_ms = call.elapsed_ms() + head_starts[0] * 1000
        return plan

    def answered(self, winner: AttemptRecord) -> None:
        if winner.outcome == "ok":
            self._rater.answers.append(visible_tokens(winner))

    def _size_up(self, request: Request) -> _Choice:
        size = len(prompt_bytes(request))
        choice = _Choice(size // BYTES_PER_TOKEN)
        if self._affinity and size >= BLOCK_BYTES:
            choice.blocks = memoryview(fingerprint(request, self._salt).prefix_hashes).cast("Q").tolist()
            choice.warmth = self._affinity.look_up(choice.blocks)
        return choice

    def _rank(self, request: Request, among: list[int], choice: _Choice, hedging: Hedging | None) -> Ranking:
        measure: Measure = "first_token" if request.stream or request.needs_stream else "whole"
        kind = Kind(request.stream, measure, hedging is not None)
        ranking = self._ranker.rank(among, kind, choice.prompt, choice.warmth)
        warm = False
        if choice.warmth and self._route.pick == "fastest":
            warm = self._placement.place(ranking, choice.prompt, choice.warmth)
        covered = not hedging or not hedging.allowance or hedging.allowance.available
        self._explorer.explore(ranking, choice.prompt, warm=warm, covered=covered)
        if hedging and not ranking.exploring:
            ranking.pair_leader()
        return ranking

    def _head_starts(self, hedging: Hedging, order: list[int], choice: _Choice, spent: float) -> list[float]:
        ranking = choice.ranking
        backups = (
            sum([entry.unfit != RESTING for entry in ranking.entries[1:]])
            if ranking
            else max(1, len(order) - 1)
        )
        if hedging.fixed is not None or not backups:
            return [hedging.fixed or 0.0] * backups
        backup = self._entrant(order[:2][-1], choice)
        if ranking and ranking.exploring:
            return [hedging.cover(backup)]
        return [hedging.head_start(self._entrant(order[0], choice), backup, spent)]

    def _entrant(self, index: int, choice: _Choice) -> Entrant:
        profile = self._profiles[index]
        return Entrant(profile, profile.uncached(choice.prompt, choice.sent_before(index)))

    def _lesson(self, request: Request, attempt: AttemptRecord, choice: _Choice) -> Lesson:
        index, answers = self._indexes[attempt.target], self._rater.answers
        profile, sent_before = self._profiles[index], choice.sent_before(index)
        sizes = Sizes(choice.prompt, sent_before, answers[-1] if answers else 0)
        lesson = Lesson(profile, request, attempt, sizes)
        if choice.ranking and not request.background:
            rating = choice.ranking.table.ratings[index]
            lesson.expect_within(rating.at(choice.prompt, profile.ahead) * rating.overdue)
        if self._affinity and choice.blocks:
            self._affinity.remember(choice.blocks, index)
        return lesson
