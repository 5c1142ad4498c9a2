"""Chooses how a route judges difficulty: by its trained router if the store has one, else by rules."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from importlib import import_module
from typing import TypeAlias

from headstart.config.route import Easy
from headstart.core.errors import CallError
from headstart.core.log_once import ONCE
from headstart.core.request import Request
from headstart.core.services import Services
from headstart.routing.difficulty import stored
from headstart.routing.difficulty.rules import Difficulty, by_length

log = logging.getLogger(__name__)

Decide: TypeAlias = Callable[[Request], Awaitable[Difficulty]]

# Seconds.
LOOK_EVERY = 2.0
START_WAIT = 3.0  # after a start, requests wait this long at most for the router to load
RETRY_PAUSE = 60.0


class Policy:
    """Judges one route's requests, and picks up a newly trained router within seconds."""

    def __init__(self, route: str, large: Sequence[str], settings: Easy, services: Services) -> None:
        self._route, self._large, self._settings, self._services = route, large, settings, services
        self._decide: Decide = _all_hard("the router is still loading")
        self._seen: bytes | None = None
        self._started = asyncio.Event()
        self.trained = False
        services.tasks.spawn(self._follow_store())

    async def decide(self, request: Request) -> Difficulty:
        await self._started.wait()
        return await self._decide(request)

    async def _follow_store(self) -> None:
        store = self._services.store
        asyncio.get_running_loop().call_later(START_WAIT, self._started.set)
        data = dict(await store.items(stored.SPACE)).get(self._route)  # unlike `get`, it waits for the store
        if data is None:
            self._use_rules("untrained")
        while True:
            # A store that is out of reach reads as empty, so nothing there changes nothing.
            pause = LOOK_EVERY if data in (None, self._seen) else await self._load(data)
            self._started.set()
            await asyncio.sleep(pause)
            data = await store.get(stored.SPACE, self._route)

    async def _load(self, data: bytes) -> float:
        """Gives the pause before the next look."""
        try:
            router = stored.decode(data)
            router.check_targets(self._settings.targets, self._large)
        except ValueError as error:
            self._use_rules(f"the trained router is ignored, as {error}")
        else:
            try:
                self._decide, self.trained = await self._trained(router), True
            except CallError as error:
                log.warning(
                    "route %r sends every request to its large targets: %s", self._route, error, extra=ONCE
                )
                self._decide = _all_hard(error.message)
                return RETRY_PAUSE
        self._seen = data
        return LOOK_EVERY

    async def _trained(self, router: stored.TrainedRouter) -> Decide:
        keep = self._settings.keep_quality
        if (cut := router.cut_for(keep)) is None:
            return _all_hard(f"{router.cases} cases do not show that the small targets keep {keep:.0%}")
        await asyncio.to_thread(import_module, "headstart.routing.difficulty.trained")  # numpy loads slowly
        await self._services.embedder.ready()
        from headstart.routing.difficulty.trained import Trained

        return Trained(router, cut.difficulty, self._services.embedder)

    def _use_rules(self, why: str) -> None:
        async def decide(request: Request) -> Difficulty:
            verdict = by_length(request, self._settings.max_chars)
            return Difficulty(verdict.easy, f"{verdict.reason} (plain rules: {why})")

        self._decide, self.trained = decide, False
        log.warning(
            "routes.%s.easy takes plain rules (%s), so keep_quality is not assured; "
            "train it with: headstart rightsize CASES --route %s",
            self._route,
            why,
            self._route,
        )


def _all_hard(reason: str) -> Decide:
    async def decide(request: Request) -> Difficulty:
        return Difficulty(False, reason)

    return decide
