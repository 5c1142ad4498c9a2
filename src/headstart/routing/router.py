"""A route's handler: filter its targets, rank them, race them."""

import asyncio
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
from headstart.routing.planner import Planner
from headstart.routing.race import Race


class Screen(Protocol):
    async def suitable(self, request: Request, targets: Sequence[Target]) -> Sequence[Target]: ...

    def watch(self, request: Request, target: Target, answer: Answer) -> Answer: ...


class Router:
    def __init__(
        self, name: str, route: Route, lanes: Sequence[Lane], screen: Screen, fleet: Fleet, services: Services
    ) -> None:
        self._total = route.timeouts.total
        self._targets = [lane.target for lane in lanes]
        self._screen = screen
        self._planner = Planner(route, lanes, fleet, services)

    @asynccontextmanager
    async def __call__(self, request: Request) -> AsyncIterator[Answer]:
        call = request.call
        limit = call.arrived + self._total
        call.deadline = limit if call.deadline is None else min(call.deadline, limit)
        plan = self._planner.plan(request, await self._screen.suitable(request, self._targets))
        async with Race(plan, _watched(request) if len(plan.lanes) > 1 else None) as (winner, answer):
            yield self._screen.watch(plan.request, winner.lane.target, answer)
        self._planner.answered(request, winner.record)


def _watched(request: Request) -> asyncio.Event | None:
    """What ends the holding back of this request's answer; None where it must not be held at all."""
    if request.stream or not request.call.raceable:
        return None
    return request.call.watched or asyncio.Event()
