"""From the `model` that a client names to the handler that serves it."""

import functools
import operator
from collections.abc import Iterator
from contextlib import AbstractAsyncContextManager, contextmanager
from fnmatch import fnmatchcase

from headstart.access.limits import WorstCaseFanout
from headstart.config.route import Route
from headstart.core.errors import UnknownModel, UserError
from headstart.core.handler import Answer, Handler
from headstart.core.request import Call, Request
from headstart.core.state import LeverState
from headstart.gateway.embeddings import EmbeddingRoute
from headstart.pipeline import BuildContext, build_direct, build_route, direct_route
from headstart.providers.registry import Registry, check_name
from headstart.providers.target import Target

MAX_REMEMBERED = 1024  # clients may name any model of a provider
WARM_EVERY_SECONDS = 10


class Routes:
    """One configuration's routes: the named ones, and one for each `provider/model` that is called."""

    def __init__(self, registry: Registry, shared: BuildContext) -> None:
        self._registry, self.shared = registry, shared
        self.named = shared.config.routes
        self._targets = {name: self._targets_of(name, route) for name, route in self.named.items()}
        self._handlers = {
            name: build_route(name, route, shared, shared.services.state.of(name))
            for name, route in self.named.items()
        }
        self._used: set[str] = set()
        self.name_for = functools.lru_cache(MAX_REMEMBERED)(self._name_for)
        self._direct = functools.lru_cache(MAX_REMEMBERED)(lambda target: build_direct(target, shared))
        self._embedding = functools.lru_cache(MAX_REMEMBERED)(self._embedding_route)
        shared.services.tasks.every(WARM_EVERY_SECONDS, self._keep_connections_warm)

    def handler(self, name: str) -> Handler:
        if name in self._handlers:
            self._used.add(name)
            return self._handlers[name]
        return self._direct(name)

    def embed(self, request: Request) -> AbstractAsyncContextManager[Answer]:
        return self._embedding(request.call.options.route)(request)

    def reach(self, call: Call) -> WorstCaseFanout:
        """Where a call may go, and how many attempts it may pay for."""
        name = call.options.route
        if name not in self.named:
            return WorstCaseFanout([self.shared.target(name)], attempts=1)
        route = self.named[name]
        tiers = [route.targets, route.easy.targets] if route.easy else [route.targets]
        targets = self._embedding(name).targets if call.embeds else self._targets[name]
        hedges = route.race.max_extra != 0 if route.race else route.spends
        alone = call.embeds or any(len(tier) == 1 for tier in tiers)  # embeddings may leave it just one
        races_itself = hedges and (route.budget is not None or alone)
        return WorstCaseFanout(targets, attempts=(2 if races_itself else 1) * (1 + route.retries))

    def models(self) -> list[str]:
        aliases = [alias for route in self.named.values() for alias in route.aliases if "*" not in alias]
        return list(dict.fromkeys([*self.named, *aliases, *self._registry.names()]))

    def _embedding_route(self, name: str) -> EmbeddingRoute:
        if name not in self.named:
            return EmbeddingRoute(direct_route(name), self.shared, LeverState())
        state = self.shared.services.state.of(f"{name} (embeddings)")
        return EmbeddingRoute(self.named[name], self.shared, state)

    def _name_for(self, model: str) -> str:
        """The route that a model's name stands for: a named one, or else the one target."""
        if model in self.named:
            return model
        check_name(model)
        for matches in (operator.eq, fnmatchcase):  # an exact alias goes before any pattern
            for name, route in self.named.items():
                if any(matches(model, alias) for alias in route.aliases):
                    return name
        try:
            return self._registry.target(model).name
        except UnknownModel as error:
            raise self._point_to_route(model, error) from None

    def _point_to_route(self, model: str, error: UnknownModel) -> UnknownModel:
        """An application may still send the name by which it called a route's model before."""
        targets = [(name, target) for name, route in self.named.items() for target in route.all_targets]
        same = [each for each in targets if each[1].endswith(f"/{model}")]
        alike = [each for each in targets if each[1].rpartition("/")[2] == model.rpartition("/")[2]]
        if not (found := same or alike):
            return error
        name, target = found[0]
        advice = (
            f"the route {name!r} has the target {target}: ask for {name!r}, "
            f'or give that route aliases = ["{model}"] so that it answers to this name too'
        )
        # Under another provider's name, it may be that provider that is wanted.
        return UnknownModel(f"unknown model {model!r}: {advice}" if same else f"{error}; but {advice}")

    def _targets_of(self, name: str, route: Route) -> list[Target]:
        """Also checks every other model that the route names."""
        with _setting(name, "targets"):
            targets = [self._registry.target(target) for target in route.targets]
        if route.easy:
            with _setting(name, "easy.targets"):
                targets += [self._registry.target(target) for target in route.easy.targets]
        with _setting(name, "fallbacks"):
            targets += [self._registry.target(target) for target in route.fallbacks]
        if route.context and route.context.summarizer:
            with _setting(name, "context.summarizer"):
                self._name_for(route.context.summarizer)
        if route.cache and route.cache.similar and route.cache.similar.judge:
            with _setting(name, "cache.similar.judge"):
                self._name_for(route.cache.similar.judge)
        return targets

    async def _keep_connections_warm(self) -> None:
        """A backup is seldom called, and would otherwise begin its race with a TLS handshake."""
        used, self._used = self._used, set()
        endpoints = [
            each for name in used for target in self._targets[name] for each in target.provider.endpoints
        ]
        await self.shared.transport.warm(endpoint.base_url for endpoint in endpoints)


@contextmanager
def _setting(route: str, key: str) -> Iterator[None]:
    try:
        yield
    except UnknownModel as error:
        raise UserError(f"routes.{route}.{key}: {error}") from error
