"""A route's handler: filter its targets, rank them, race them."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Protocol

from headstart.config.schema import Route
from headstart.core.handler import Answer
from headstart.core.request import Request
from headstart.core.services import Services
from headstart.providers.target import Target
from headstart.routing.fleet import Fleet
from headstart.routing.lane import Lane
from headstart.routing.race import Plan, Race


class Screen(Protocol):
    async def suitable(self, request: Request, targets: Sequence[Target]) -> Sequence[Target]: ...

    def watch(self, request: Request, target: Target, answer: Answer) -> Answer: ...


class Router:
    def __init__(
        self, name: str, route: Route, lanes: Sequence[Lane], screen: Screen, fleet: Fleet, services: Services
    ) -> None:
        self._route = route
        self._lanes = {lane.target.name: lane for lane in lanes}
        self._targets = [lane.target for lane in lanes]
        self._screen = screen

    @asynccontextmanager
    async def __call__(self, request: Request) -> AsyncIterator[Answer]:
        call, route = request.call, self._route
        limit = call.arrived + route.timeouts.total
        call.deadline = limit if call.deadline is None else min(call.deadline, limit)
        lanes = [self._lanes[target.name] for target in await self._screen.suitable(request, self._targets)]
        plan = Plan(lanes, first_token=route.timeouts.first_token)
        head_start = route.race.head_start.seconds if route.race else None
        if head_start is not None and call.raceable and not request.background:
            plan.head_starts = [head_start] * max(1, len(lanes) - 1)
        if plan.head_starts or plan.first_token is not None:
            request = request.streaming()
        async with Race(request, plan) as winner:
            yield self._screen.watch(request, winner.lane.target, winner)
