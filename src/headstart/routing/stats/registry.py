"""The statistics of every target. They are shared with other workers and later runs through the store."""

import asyncio
import copy
import logging
import uuid
from typing import Self

import msgspec
from msgspec import Struct

from headstart.core.services import Services
from headstart.routing.learning import LessonBook
from headstart.routing.quota import Quota
from headstart.routing.stats.forecast import Sample
from headstart.routing.stats.health import FOR_EMBEDDINGS, HealthBoard
from headstart.routing.stats.target_stats import Measure, TargetStats

log = logging.getLogger(__name__)

_SPACE = "forecasts.v1"
_SYNC_SECONDS = 5.0
_NEWS_SECONDS = 1.0  # outages and lessons are small, and each call that misses one pays an attempt
_KEPT_SECONDS = 7 * 86400.0
_KEPT_BYTES = 4 << 20
_MAX_TARGETS = 1024  # clients may name any model, even one that does not exist


class _Report(Struct):
    """One worker's own samples of one target."""

    target: str
    count: int  # of all that it ever took, which tells a reader how many are new
    samples: list[tuple[Measure, Sample]]
    changes: dict[Measure, float]  # when each measure last changed abruptly
    failure: float


class StatsRegistry:
    """Hands out each target's `TargetStats`, and exchanges new samples with the store every few seconds."""

    def __init__(self, services: Services, workers: int = 1) -> None:
        self._services, self._workers = services, workers
        self.health, self.lessons = HealthBoard(services), LessonBook(services.store)
        self.routed = False  # whether any route acts on them
        self._suffix = ""
        self._worker = uuid.uuid4().hex
        self._stats: dict[str, TargetStats] = {}
        self._counts: dict[str, int] = {}  # a report's key -> its count when last read or written
        self._digests: dict[str, int] = {}  # a report's key -> its hash, so that it is decoded once

    def of(self, target: str, tier: str | None = None) -> TargetStats:
        """Each service tier is forecast apart."""
        target = f"{target} ({tier}){self._suffix}" if tier else target + self._suffix
        stats = self._stats.get(target) or TargetStats(
            self._services.clock(), self.health.breaker(target), Quota(self._workers)
        )
        if len(self._stats) < _MAX_TARGETS:
            self._stats[target] = stats
        return stats

    def for_embeddings(self) -> Self:
        """A view for the targets' embeddings, whose speed and failures say nothing about chat."""
        view = copy.copy(self)
        view._suffix = FOR_EMBEDDINGS
        return view

    async def restore(self) -> None:
        """Take up what earlier runs and other workers have learned, and keep in step from here on."""
        self._services.store.bound(_SPACE, _KEPT_BYTES)
        await self._gather()
        await self.lessons.refresh()
        self._services.tasks.every(_NEWS_SECONDS, self._read_news)
        self._services.tasks.every(_SYNC_SECONDS, self._sync)
        self._services.tasks.on_close(self._publish)

    async def _read_news(self) -> None:
        if self.routed:
            await self.health.refresh()
            await self.lessons.refresh()

    async def _sync(self) -> None:
        await self._publish()
        if any(stats.consulted for stats in self._stats.values()):
            await self._gather()

    async def _publish(self) -> None:
        for target, stats in self._stats.items():
            key = f"{self._worker}/{target}"
            if stats.own_count > self._counts.get(key, 0):
                self._counts[key] = stats.own_count
                changes = {measure: series.since for measure, series in stats.series.items()}
                report = _Report(target, stats.own_count, [*stats.own], changes, stats.breaker.failure)
                self._services.store.put(_SPACE, key, msgspec.msgpack.encode(report), _KEPT_SECONDS)

    async def _gather(self) -> None:
        stored = await self._services.store.items(_SPACE)
        for key, value in stored:
            if key.startswith(self._worker) or self._digests.get(key) == hash(value):
                continue
            self._digests[key] = hash(value)
            try:
                self._merge(key, msgspec.msgpack.decode(value, type=_Report))
            except msgspec.DecodeError as error:
                log.warning("skipping the unreadable forecast %s: %s", key, error)
            await asyncio.sleep(0)  # each takes a millisecond or two: let calls through between them

    def _merge(self, key: str, report: _Report) -> None:
        new = report.count - self._counts.get(key, 0)
        if new <= 0:
            return
        self._counts[key] = report.count
        stats, samples = self.of(report.target), report.samples[-new:]
        for measure, since in report.changes.items():
            stats.series[measure].merge([sample for of, sample in samples if of == measure], since)
        stats.breaker.blend(report.failure, 1 / 2)
