"""A route's answer caches, in the order that they are tried: exact, join, precomputed, similar."""

import functools
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from typing import TYPE_CHECKING, TypeAlias

from headstart.cache.directives import Directives, directives
from headstart.cache.entry import Entry, entry_from
from headstart.cache.join import Flight, Reader
from headstart.cache.keys import Keys
from headstart.cache.late import unless_overtaken
from headstart.cache.purges import Purges
from headstart.cache.replay import Replays
from headstart.cache.shelf import Shelf
from headstart.config.schema import Config, Route
from headstart.core.events import Batch
from headstart.core.handler import Answer, Handler
from headstart.core.notes.cache import CacheNote, Layer
from headstart.core.request import Request
from headstart.core.services import Services
from headstart.wire.tools import may_have_side_effects

if TYPE_CHECKING:
    from headstart.cache.precompute import Precomputed
    from headstart.cache.similar.layer import Probe, SimilarCache

Source: TypeAlias = AbstractAsyncContextManager[Answer]


def cached(
    inner: Handler,
    name: str,
    route: Route,
    scope: Callable[[Request], bytes],
    config: Config,
    services: Services,
) -> "Caches":
    keys = Keys(name, route, config, scope, services.salt)
    exact = similar = precomputed = None
    if route.cache:
        exact = Shelf(f"cache/{name}", route.cache.ttl, route.cache.max_size, services.store)
        if route.cache.similar:
            from headstart.cache.similar.layer import SimilarCache

            similar = SimilarCache(name, route.cache.similar, keys, exact, services)
    if route.precompute:
        from headstart.cache.precompute import Precomputed

        precomputed = Precomputed(name, route.precompute, keys, config, services)
    return Caches(inner, name, keys, exact, precomputed, similar, services)


class Caches:
    def __init__(
        self,
        inner: Handler,
        name: str,
        keys: Keys,
        exact: Shelf | None,
        precomputed: "Precomputed | None",
        similar: "SimilarCache | None",
        services: Services,
    ) -> None:
        self._inner, self.keys, self._prices = inner, keys, services.prices
        self.exact, self._precomputed, self.similar = exact, precomputed, similar
        self._replays = Replays(services.store)
        # By key and priority: a client must not wait behind a background call's place in a queue.
        self._flights: dict[tuple[str, bool], Flight] = {}
        shelves = [shelf for shelf in (exact, precomputed.shelf if precomputed else None) if shelf]
        self.purges = Purges(name, shelves, services)

    @asynccontextmanager
    async def __call__(self, request: Request) -> AsyncIterator[Answer]:
        call = request.call
        began, call.record.cache = call.clock(), "miss"
        try:
            source = await self._source(request)
        finally:
            call.spent("cache", began)
        async with source as answer:
            yield answer

    async def _source(self, request: Request) -> Source:
        if isinstance(previous := request.body.get("previous_response_id"), str):
            request = await self._replays.continuing(request, previous)
        if request.call.record.purpose == "precompute":  # it wants a fresh answer
            return self._inner(request)
        allowed = directives(request.headers.get("cache-control", ""))
        if self.exact and not may_have_side_effects(request):
            return await self._reuse_or_ask(request, self.exact, allowed)
        return await self._computed_ahead(request, allowed) or self._inner(request)

    async def _reuse_or_ask(self, request: Request, shelf: Shelf, allowed: Directives) -> Source:
        began, key = request.call.clock(), self.keys.of(request, request.caller)
        # Asked again after each wait, in which an identical call may have set off or landed.
        at_hand = functools.partial(self._at_hand, request, key, shelf, allowed)
        if allowed.max_age and (source := at_hand() or await self._computed_ahead(request, allowed)):
            return source
        request.call.record.caching = CacheNote(entry=key if allowed.store else None)
        probe = self.similar.probe(request) if self.similar else None  # it runs while the store is read
        if allowed.max_age:
            await shelf.reread(key)
            if source := at_hand() or await self._alike_in_time(request, probe, allowed, began) or at_hand():
                if probe:
                    probe.lookup.cancel()
                return source
        if not allowed.store:
            return self._inner(request)
        reader = self._set_off(request, key, shelf, probe)
        if allowed.max_age and self.similar and probe and self.similar.may_yet_answer(probe):
            hit = functools.partial(self._alike, request, probe, allowed)
            return unless_overtaken(request, reader, probe.lookup, hit, self._replays)
        return reader

    async def _alike_in_time(
        self, request: Request, probe: "Probe | None", allowed: Directives, began: float
    ) -> Source | None:
        if self.similar is None or probe is None:
            return None
        await self.similar.wait_briefly(probe, began)
        entry = self._alike(request, probe, allowed)
        return self._replay(request, entry, "similar") if entry else None

    def _alike(self, request: Request, probe: "Probe", allowed: Directives) -> Entry | None:
        return allowed.accept(self.similar.answer(probe, request)) if self.similar else None

    async def _computed_ahead(self, request: Request, allowed: Directives) -> Source | None:
        entry = allowed.accept(await self._precomputed.find(request)) if self._precomputed else None
        return self._replay(request, entry, "precomputed") if entry else None

    def _at_hand(self, request: Request, key: str, shelf: Shelf, allowed: Directives) -> Source | None:
        if entry := allowed.accept(shelf.held(key)):
            return self._replay(request, entry, "exact")
        if flight := self._flights.get((key, False)) or self._flights.get((key, request.background)):
            record = request.call.record
            record.cache, record.caching = "joined", CacheNote("join", entry=key)
            return flight.join(request.call)
        return None

    def _set_off(self, request: Request, key: str, shelf: Shelf, probe: "Probe | None") -> Reader:
        place, asked = (key, request.background), request.call.record.time

        def landed(flight: Flight, batches: Sequence[Batch]) -> None:
            if self._flights.get(place) is flight:
                del self._flights[place]
            if entry := entry_from(key, asked, flight.call, batches, self._prices):
                shelf.put(entry)
                if self.similar and probe:
                    self.similar.learn(probe, entry)

        flight = self._flights[place] = Flight(self._inner, request, self._prices, landed)
        return flight.join(request.call)

    def _replay(self, request: Request, entry: Entry, layer: Layer) -> Source:
        return nullcontext(self._replays.replay(request, entry, layer))
