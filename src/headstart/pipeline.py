"""The request path. A route is its levers, stacked once; a lever that is off is not even imported."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from headstart.config.schema import Config, Route
from headstart.core.handler import AttemptHandler, Handler
from headstart.core.request import Request
from headstart.core.services import Services
from headstart.providers.screen import Screen
from headstart.providers.target import Target
from headstart.providers.transport import Transport
from headstart.providers.upstream import Locate, Upstream
from headstart.routing.fleet import Fleet
from headstart.routing.lane import Lane
from headstart.routing.router import Router

if TYPE_CHECKING:
    from headstart.cache.prefix import PrefixWatch
    from headstart.retrieval.sources import Sources
    from headstart.routing.admission import Gate


@dataclass
class Parts:
    """What all the routes of one configuration share."""

    config: Config
    environ: Mapping[str, str]
    services: Services
    target: Callable[[str], Target]
    gate: Callable[[Target], "Gate"]
    transport: Transport
    locate: Locate
    fleet: Fleet
    screen: Screen

    @functools.cached_property
    def sources(self) -> "Sources":
        from headstart.retrieval.sources import Sources

        return Sources(self.config, self.services, self.environ)


def build_route(name: str, route: Route, parts: Parts) -> Handler:
    """cache and join -> similar -> easy or hard -> retrieve -> fit context -> filter, rank, race"""
    services, watch = parts.services, None
    if route.prefix_cache or route.prewarm:
        from headstart.cache.prefix import PrefixWatch

        watch = PrefixWatch(name, route, services)

    def over(targets: Sequence[str]) -> Handler:
        lanes = [_build_lane(parts.target(target), route, watch, parts) for target in targets]
        handler: Handler = Router(name, route, lanes, parts.screen, parts.fleet, services)
        if route.context:
            from headstart.context.fit import FitContext

            handler = FitContext(handler, name, route.context, services)
        if route.retrieve:
            from headstart.retrieval.lever import Retrieval

            handler = Retrieval(handler, route.retrieve, parts.sources, services.clock)
        return handler

    handler = over(route.targets)
    if route.easy:
        from headstart.routing.easy import EasyOrHard

        handler = EasyOrHard(over(route.easy.targets), handler, name, route, services)
    if route.cache or route.precompute:
        from headstart.cache.layers import cached

        sources = route.retrieve.sources if route.retrieve else ()
        scope = functools.partial(parts.sources.scope, sources) if sources else _no_scope
        handler = cached(handler, name, route, scope, parts.config, services)
    if route.prewarm and watch:
        from headstart.cache.prewarm import keep_warm

        targets = dict.fromkeys([*route.targets, *(route.easy.targets if route.easy else ())])
        keep_warm(name, route, list(map(parts.target, targets)), parts.config, services, watch)
    return handler


def _build_lane(target: Target, route: Route, watch: "PrefixWatch | None", parts: Parts) -> Lane:
    """admit -> cap the output -> prefix hints -> encode, provider"""
    handler: AttemptHandler = Upstream(target, parts.transport, parts.locate, route.timeouts.stall)
    if watch:
        from headstart.cache.prefix import PrefixHints

        handler = PrefixHints(handler, target, watch)
    if route.max_tokens or route.output:
        from headstart.context.cap import OutputCap

        handler = OutputCap(handler, target, route)
    if target.settings.max_concurrency:
        from headstart.routing.admission import Admitted

        handler = Admitted(handler, parts.gate(target))
    return Lane(target, handler)


def _no_scope(request: Request) -> bytes:
    return b""
