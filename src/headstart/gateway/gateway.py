"""The gateway itself: it owns what outlives a reload, and swaps configurations under running calls."""

import asyncio
import logging
import os
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from functools import lru_cache
from random import Random
from typing import Self

from headstart.access.keyring import Keyring
from headstart.access.limits import Limits
from headstart.access.ownership import OWNERS_SPACE
from headstart.config.percentages import likely_percentages
from headstart.config.providers import ModelConfig
from headstart.config.schema import Config
from headstart.core.errors import UserError
from headstart.core.record import CallRecord
from headstart.core.services import Services
from headstart.core.tasks import Tasks
from headstart.embedding.local import LocalEmbedder
from headstart.engine.engines import Engines
from headstart.gateway.backends import SharedState, open_shared
from headstart.gateway.dispatch import Dispatcher
from headstart.gateway.overload import LoadShedder
from headstart.gateway.routes import MAX_REMEMBERED, Routes
from headstart.insight.watch import Watch
from headstart.ledger.recording import Recorder
from headstart.ledger.writer import Ledger
from headstart.pipeline import BuildContext
from headstart.pricing.prices import PriceBook
from headstart.providers.auth.choose import Identities
from headstart.providers.registry import Registry
from headstart.providers.target import Target
from headstart.providers.upkeep import Upkeep
from headstart.providers.upstream import Upstream
from headstart.routing.admission import Limiters, WorkerId
from headstart.routing.stats.registry import StatsRegistry
from headstart.routing.sticky import StickyTable
from headstart.storage.database import Database
from headstart.transport.client import Transport

log = logging.getLogger(__name__)

RETIRE_POLL_SECONDS = 0.2


class Gateway:
    """Everything that a call needs but the HTTP server. Start one with `Gateway.open`."""

    # These change together, at each reload.
    config: Config
    registry: Registry
    services: Services
    dispatcher: Dispatcher
    engines: Engines

    def __init__(
        self,
        config: Config,
        environ: Mapping[str, str],
        worker: WorkerId,
        ledger: Ledger,
        keys: Keyring,
        shared: SharedState,
    ) -> None:
        self.config, self.ledger, self.keys = config, ledger, keys
        self.database, self.prices = ledger.database, ledger.prices
        self.worker = worker
        self.clock = time.monotonic
        self.tasks = Tasks(shared.leads)
        self.transport = Transport()
        self.engines = Engines(config)
        self._environ, self._identities = environ, Identities(environ)
        self._limits = Limits(keys, shared.counters, ledger.prices)
        self._recorder: Recorder | None = None
        self._warns = worker.index == 0  # so that a machine's log has each warning once
        self._limiters = Limiters(worker, self.clock)
        self.watch = Watch(config, ledger, self.tasks, worker.run)
        self.shedder = LoadShedder(config.server.max_lag, self.watch.count)
        # These two have no routes yet. They serve what outlives a reload, and `_configure` replaces them.
        self.dispatcher = Dispatcher(self.clock)
        self.services = Services(
            clock=self.clock,
            random=Random(),
            salt=shared.salt,
            data_dir=config.data_dir,
            store=shared.store,
            prices=ledger.prices,
            embedder=LocalEmbedder(),
            calls=self.dispatcher,
            tasks=self.tasks,
        )
        self._stats = StatsRegistry(self.services, worker.workers)
        self.health = self._stats.health
        self._pins, self._owners = StickyTable(self.services), StickyTable(self.services, OWNERS_SPACE)

    @classmethod
    @asynccontextmanager
    async def open(
        cls, config: Config, *, environ: Mapping[str, str] = os.environ, worker: WorkerId | None = None
    ) -> AsyncIterator[Self]:
        """Without a `worker` it only makes calls: it runs no schedules and sends no alerts."""
        async with AsyncExitStack() as exits:
            database = await exits.enter_async_context(Database(config))
            ledger = Ledger(config, database, PriceBook(config, environ))
            exits.push_async_callback(ledger.close)
            keys = await exits.enter_async_context(Keyring.open(config.data_dir, database))
            shared = await exits.enter_async_context(
                open_shared(config, database, may_lead=worker is not None)
            )
            gateway = cls(config, environ, worker or WorkerId(), ledger, keys, shared)
            exits.push_async_callback(gateway._close)
            restoring = gateway.tasks.spawn(gateway._stats.restore())
            if config.routes:  # only they rank, so only they are worth a slower start
                await restoring
            await gateway._configure(config, gateway.engines)
            await ledger.start()
            yield gateway

    def upstream(self, target: Target) -> Upstream:
        """A target without any lever, for what is not a chat call."""
        return Upstream(target, self.transport, self.engines.endpoint)

    def upstreams(self, name: str) -> list[Upstream]:
        """A route's targets without its levers, for what is not a chat call."""
        route = self.config.routes.get(name)
        targets = map(self.registry.target, route.targets + route.fallbacks if route else [name])
        return list(map(self.upstream, targets))

    async def reload(self, config: Config) -> None:
        """New calls use `config`; those in flight finish as they began. If it is bad, nothing changes."""
        for key in ("host", "port", "data_dir", "workers", "redis_url", "database_url", "access_log"):
            if getattr(config.server, key) != getattr(self.config.server, key):
                raise UserError(f"server.{key}: changing it takes a restart")
        recorder, tasks, engines = self.dispatcher.routes.shared.recorder, self.services.tasks, self.engines
        same_engines = config.engines == self.config.engines
        await self._configure(config, engines if same_engines else Engines(config))
        self.ledger.configure(config)
        self.watch.configure(config)
        self.shedder.max_lag = config.server.max_lag
        self.health.reconfigured()
        self.tasks.spawn(_retire(recorder, tasks, None if same_engines else engines))

    async def _configure(self, config: Config, engines: Engines) -> None:
        self._limiters.check(config)
        local = {name: _engine_limits(engines, name) for name in engines.names}
        registry = Registry(config, self._environ, local, self.prices.facts, self._identities)
        dispatcher, state = Dispatcher(self.clock, self.shedder), self.services.state.reloaded()
        services = replace(self.services, calls=dispatcher, tasks=Tasks(self.tasks.leads), state=state)
        shared = BuildContext(
            config,
            self._environ,
            services,
            Recorder(self._keep, services.salt, config.server.store_text),
            self._limits,
            lru_cache(MAX_REMEMBERED)(registry.target),
            self._limiters.of,
            self.transport,
            engines.endpoint,
            self._stats,
            self._pins,
            self._owners,
        )
        try:
            dispatcher.routes = Routes(registry, shared)
            if any(route.retrieve for route in config.routes.values()):
                await shared.sources.ready()
        except BaseException:
            await services.tasks.close()
            raise
        self._stats.routed = bool(config.routes)
        self.config, self.registry, self.services, self.engines = config, registry, services, engines
        self.dispatcher, self._recorder = dispatcher, shared.recorder
        Upkeep(registry, config, self.upstream, warns=self._warns).start(services.tasks)
        for effect, fix in likely_percentages(config) if self._warns else ():
            log.warning("%s; %s", effect, fix)

    def _keep(self, record: CallRecord) -> None:
        if record.caller:
            self._limits.settle(record)
        self.ledger.record(record)

    async def _close(self) -> None:
        await self.services.tasks.close()
        await self.tasks.close()
        await asyncio.sleep(0)  # the last records are handed over in the loop's next turn
        if self._recorder:
            await self._recorder.finishing.finish()
        await self._limits.close()
        await self.engines.close()
        await self.transport.close()


def _engine_limits(engines: Engines, name: str) -> ModelConfig:
    slots = engines.max_concurrency(name)
    return ModelConfig(window=engines.window(name), max_concurrency=slots, abilities=engines.abilities(name))


async def _retire(recorder: Recorder, tasks: Tasks, engines: Engines | None) -> None:
    """Stop a replaced configuration's background work once its last call has ended."""
    tasks.leads = lambda: False
    try:
        while recorder.in_flight:  # noqa: ASYNC110
            await asyncio.sleep(RETIRE_POLL_SECONDS)
    finally:
        await tasks.close()
        await recorder.finishing.finish()
        if engines:
            await engines.close()
