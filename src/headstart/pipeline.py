"""The request path: every layer that a call passes through, from the outside in.

    record the call -> expand stored responses -> key limits                      run_call
      -> prepare ahead -> cache -> take over an answer that was prepared          build_route
         -> check that stored ids are this key's -> small model if it is easy
        -> retrieve -> fit the context -> have a prepared prompt read ahead       _build_router
           -> filter targets -> fail over, queue, retry -> rank, race, resume
          -> quota -> concurrency limit -> strip foreign and stale reasoning      _build_backend
             -> cap the output -> prefix-cache hints
             -> refit to what the target has refused before -> provider

A route's layers are stacked once for each configuration, so each function below reads from the inside out.
A lever is an optional layer that saves time or money. One that is off is not even imported.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

from headstart.access.limits import Limits, WorstCaseFanout
from headstart.access.ownership import OwnershipCheck
from headstart.cache.stored_responses import StoredResponses
from headstart.config.route import Route
from headstart.config.schema import Config
from headstart.core.handler import Answer, AttemptHandler, Handler
from headstart.core.request import Request
from headstart.core.services import Services
from headstart.core.state import LeverState, SharedCount
from headstart.ledger.recording import Recorder
from headstart.prompt.measure import measured
from headstart.providers.target import Target
from headstart.providers.upstream import Locate, Upstream
from headstart.routing.admission import ConcurrencyLimit, ConcurrencyLimiter
from headstart.routing.backend import Backend
from headstart.routing.learning import Refit
from headstart.routing.quota import QuotaLimit
from headstart.routing.router import Router
from headstart.routing.stats.registry import StatsRegistry
from headstart.routing.sticky import StickyRouting, StickyTable, StripForeignReasoning, may_mistake_signatures
from headstart.transport.client import Transport

if TYPE_CHECKING:
    from headstart.cache.prefix import PrefixWatch
    from headstart.retrieval.sources import Sources


@dataclass
class BuildContext:
    """What all the routes of one configuration share."""

    config: Config
    environ: Mapping[str, str]
    services: Services
    recorder: Recorder
    limits: Limits
    target: Callable[[str], Target]
    limiter: Callable[[Target], ConcurrencyLimiter]
    transport: Transport
    locate: Locate
    stats: StatsRegistry
    pins: StickyTable  # which target holds each stored response or signature
    owners: StickyTable  # which gateway key each stored response was made for

    @cached_property
    def stored_responses(self) -> StoredResponses:
        resumes = any(route.resume for route in self.config.routes.values())
        return StoredResponses(self.services.store, self.services.salt, resumes=resumes)

    @cached_property
    def sources(self) -> "Sources":
        from headstart.retrieval.sources import Sources

        return Sources(self.config, self.services, self.environ)


def run_call(
    handler: Handler, request: Request, fanout: Callable[[], WorstCaseFanout], shared: BuildContext
) -> AbstractAsyncContextManager[Answer]:
    """Run a route's handler inside what every call has. `fanout` gives the most that it could cost."""
    if request.caller:
        handler = partial(shared.limits.within, handler, fanout)
    if request.call.large:
        handler = partial(measured, handler)
    return shared.recorder(partial(shared.stored_responses, handler), request)


def direct_route(target: str) -> Route:
    """The route of a `provider/model` call."""
    return Route(targets=(target,), pick="in-order", prefix_cache=False)


def build_direct(target: str, shared: BuildContext) -> Handler:
    """Clients may name any number of these, so it keeps no state."""
    return build_route(target, direct_route(target), shared, LeverState())


def build_route(name: str, route: Route, shared: BuildContext, state: LeverState) -> Handler:
    services = replace(shared.services, state=state, cache_hits=state.keep("cache hits", None, SharedCount))
    config, watch = shared.config, None
    if route.prefix_cache or route.prewarm or route.prepare:
        from headstart.cache.prefix import PrefixWatch

        watch = PrefixWatch(services)

    handler = _build_router(name, route, route.targets + route.fallbacks, watch, services, shared)
    if route.easy:
        from headstart.routing.difficulty import DifficultyRouter

        small = _build_router(name, route, route.easy.targets, watch, services, shared)
        handler = DifficultyRouter(small, handler, name, route, services)
    handler = OwnershipCheck(handler, shared.owners)
    scope = partial(shared.sources.scope, route.retrieve.sources) if route.retrieve else lambda _: b""
    cache = None
    if route.prepare:
        from headstart.prepare import TakeOver, sessions_of

        handler = TakeOver(handler, sessions_of(route, services))
    if route.cache or route.precompute:
        from headstart.cache.layer import CacheLayer

        handler = cache = CacheLayer(handler, name, route, scope, config, services)
    if route.prepare:
        from headstart.cache.key import CacheKeys
        from headstart.prepare import Preparer, SharedPlans

        keys = CacheKeys(name, route, config, scope, services.salt)
        replicated = config.server.redis_url or config.server.database_url
        plans = SharedPlans(name, route.prepare, services) if replicated else None
        targets = list(map(shared.target, route.all_targets))
        handler = Preparer(handler, route, targets, keys, cache, plans, services)
    if route.prewarm and watch:
        from headstart.cache.prefix.prewarm import keep_warm

        keep_warm(name, route, list(map(shared.target, route.all_targets)), config, services, watch)
    return handler


def _build_router(
    name: str,
    route: Route,
    targets: Sequence[str],
    watch: "PrefixWatch | None",
    services: Services,
    shared: BuildContext,
) -> Handler:
    backends = [_build_backend(shared.target(target), route, watch, shared) for target in targets]
    handler: Handler = Router(route, backends, StickyRouting(shared.pins), shared.stats, services)
    if route.prepare:
        from headstart.prepare import ReadAhead

        handler = ReadAhead(handler, route, backends, shared.transport, services)
    if route.context:
        from headstart.context.fit import FitContext

        handler = FitContext(handler, name, route.context, services)
    if route.retrieve:
        from headstart.retrieval.lever import Retrieval

        handler = Retrieval(handler, route.retrieve, shared.sources, services.clock)
    return handler


def _build_backend(
    target: Target, route: Route, watch: "PrefixWatch | None", shared: BuildContext
) -> Backend:
    upstream = partial(Upstream, transport=shared.transport, locate=shared.locate, stall=route.timeouts.stall)
    handler: AttemptHandler = Refit(upstream, target, shared.stats.lessons)
    if watch:
        from headstart.cache.prefix import PrefixHints

        handler = PrefixHints(handler, target, watch)
    if route.max_tokens or route.output:
        from headstart.context.cap import OutputCap

        handler = OutputCap(handler, target, route)
    if target.quirks.binds_thinking and (route.context or route.retrieve):
        from headstart.routing.stale_thinking import StripStaleThinking

        handler = StripStaleThinking(handler, target, shared.services)
    if may_mistake_signatures(target, peers := [*map(shared.target, route.all_targets)]):
        handler = StripForeignReasoning(handler, target, peers, shared.pins)
    if target.settings.max_concurrency:
        handler = ConcurrencyLimit(handler, shared.limiter(target))
    return Backend(
        target,
        QuotaLimit(handler, target, shared.stats.of(target.name).quota),
        fallback=any(shared.target(name).name == target.name for name in route.fallbacks),
    )
