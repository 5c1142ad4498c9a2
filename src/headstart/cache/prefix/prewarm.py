"""Pre-warming: sends a route's system prompt to each target, so that the first client finds it cached."""

import asyncio
import logging
from collections.abc import Sequence

from headstart.cache.files import read_json
from headstart.cache.prefix.hints import hinted
from headstart.cache.prefix.watch import PrefixWatch
from headstart.config.route import Prewarm, Route
from headstart.config.schema import Config
from headstart.core.errors import CallError, UserError
from headstart.core.handler import collect
from headstart.core.log_once import ONCE
from headstart.core.request import Request
from headstart.core.services import Services
from headstart.core.types import JsonObject
from headstart.datasets import read_text
from headstart.providers.target import Target
from headstart.wire import apis
from headstart.wire.request.output_limit import limit_field

log = logging.getLogger(__name__)

_TRAFFIC_SPACE = "prewarm-traffic"
_ANSWER_TOKENS = 16  # the least that the Responses API takes


def keep_warm(
    name: str, route: Route, targets: Sequence[Target], config: Config, services: Services, watch: PrefixWatch
) -> None:
    if route.prewarm is None:
        return
    try:
        body = _body(route.prewarm, config)
    except UserError as error:
        raise UserError(f"routes.{name}.prewarm: {error}") from error
    warmer = _Warmer(name, route.prewarm, body, targets, services, watch)
    services.tasks.spawn(warmer.warm_if_leading())
    services.tasks.every(route.prewarm.every, warmer.tick)


class _Warmer:
    def __init__(
        self,
        name: str,
        settings: Prewarm,
        body: JsonObject,
        targets: Sequence[Target],
        services: Services,
        watch: PrefixWatch,
    ) -> None:
        self._name, self._settings, self._body, self._targets = name, settings, body, targets
        self._services, self._watch = services, watch
        self._calls_seen = 0

    async def warm_if_leading(self) -> None:
        self._watch.declare(self._request(self._name))
        if self._services.tasks.leads():
            await asyncio.gather(*map(self._warm, self._targets))

    async def tick(self) -> None:
        """Any worker reports its traffic through the store, and the leader acts on it."""
        store, busy = self._services.store, self._watch.calls > self._calls_seen
        self._calls_seen = self._watch.calls
        if not self._services.tasks.leads():
            if busy:
                store.put(_TRAFFIC_SPACE, self._name, b"1", self._settings.every)
        elif busy or await store.get(_TRAFFIC_SPACE, self._name):
            await self.warm_if_leading()

    async def _warm(self, target: Target) -> None:
        request = self._request(target.name, target.quirks.limit_field)
        request = hinted(request, target, self._watch.declare(request), self._services.salt)
        try:
            await collect(self._services.calls, request)
        except CallError as error:
            log.warning(
                "route %s could not pre-warm %s: %s", self._name, target.name, error.for_log, extra=ONCE
            )

    def _request(self, model: str, chat_limit_field: str | None = None) -> Request:
        api = self._settings.api
        body = self._body | {"model": model, limit_field(api, chat_limit_field): _ANSWER_TOKENS}
        return self._services.calls.request(api, body, purpose="prewarm")


def _body(settings: Prewarm, config: Config) -> JsonObject:
    system = read_text(config.path(settings.system_file)) if settings.system_file else settings.system
    body: JsonObject = {}
    if settings.tools_file:
        body["tools"] = read_json(config.path(settings.tools_file), list[JsonObject])
    layout = apis.client(settings.api).prompt
    return layout.with_system(body | {layout.messages: [{"role": "user", "content": "Hi"}]}, system or "")
