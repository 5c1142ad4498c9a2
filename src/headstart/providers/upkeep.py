"""Background work for the providers in use: it refreshes credentials and facts, and warns of retirements."""

import asyncio
import importlib
import logging
import time
from collections.abc import Callable, Iterable
from contextlib import closing, suppress

from headstart.config.schema import Config
from headstart.core.errors import CallError, UnknownModel
from headstart.core.tasks import Tasks
from headstart.providers.listing import ListedModel, read_listing
from headstart.providers.registry import Registry
from headstart.providers.target import Target
from headstart.providers.upstream import Upstream
from headstart.wire import apis

log = logging.getLogger(__name__)

LOOK_EVERY_SECONDS = 60  # for providers that clients have begun to name
LIST_EVERY_SECONDS = 6 * 3600
LIST_RETRY_SECONDS = 600
LIST_SECONDS = 10


class Upkeep:
    """Keeps one configuration's registry current. No call waits for any of it."""

    def __init__(
        self, registry: Registry, config: Config, connect: Callable[[Target], Upstream], *, warns: bool
    ) -> None:
        self._registry, self._connect, self._warns = registry, connect, warns
        self._configured: list[Target] = []
        for name in _models_named(config):
            with suppress(UnknownModel):  # a helper may be a route's alias; start-up has checked the rest
                self._configured.append(registry.target(name))
        self._list_at: dict[str, float] = {}
        self._warned: set[str] = set()

    def start(self, tasks: Tasks) -> None:
        for identity in self._registry.identities:
            tasks.spawn(identity.keep_fresh())
        self._warn(self._configured)
        tasks.spawn(self.refresh())
        tasks.every(LOOK_EVERY_SECONDS, self.refresh)

    async def refresh(self) -> None:
        targets = self._registry.in_use()
        one_each = {target.provider.name: target for target in targets}
        await asyncio.gather(self._load_published(targets), *map(self._list, one_each.values()))

    async def _load_published(self, targets: Iterable[Target]) -> None:
        facts = self._registry.facts
        if not facts.published and any(each.listed_as for t in targets for each in self._registry.lineage(t)):
            await asyncio.to_thread(importlib.import_module, "headstart.providers.published")
            facts.published = True
        self._apply()

    async def _list(self, target: Target) -> None:
        provider, own = target.provider, self._registry.lineage(target)[0]
        if not (own.kind and own.entry.listing) or time.monotonic() < self._list_at.get(provider.name, 0):
            return
        self._list_at[provider.name] = time.monotonic() + LIST_RETRY_SECONDS
        try:
            async with asyncio.timeout(LIST_SECONDS):
                listing = await fetch_listing(self._connect(target), own.entry.listing)
        except (CallError, TimeoutError, ValueError, RecursionError) as error:
            why = error.for_log if isinstance(error, CallError) else repr(error)
            log.debug("%s did not list its models: %s", provider.name, why)
            return
        self._list_at[provider.name] = time.monotonic() + LIST_EVERY_SECONDS
        self._registry.facts.learn(provider.name, listing)
        self._apply()

    def _apply(self) -> None:
        self._registry.update()
        self._warn(self._configured)

    def _warn(self, targets: Iterable[Target]) -> None:
        for target in targets if self._warns else ():
            if target.name not in self._warned and (notice := self._registry.retirement(target)):
                self._warned.add(target.name)
                log.warning("%s", notice)


async def fetch_listing(upstream: Upstream, path: str) -> dict[str, ListedModel]:
    """The provider's list of its models. Raises `ValueError` if the reply is not JSON."""
    api = upstream.target.provider.apis[0]
    response, _ = await upstream.send(api, path, apis.upstream(api).headers, b"", method="GET")
    with closing(response):
        return await asyncio.to_thread(read_listing, await response.read_all())


def _models_named(config: Config) -> list[str]:
    """Every target that the file names: in a route, as a lever's helper, or with a table of its own."""
    names = [f"{name}/{model}" for name, table in config.providers.items() for model in table.models]
    for route in config.routes.values():
        names += [*route.all_targets, *(name for name in route.helpers if name not in config.routes)]
    return names
