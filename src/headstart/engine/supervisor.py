"""Keeps the engine of one local model running, or uses the one that another worker runs.

An engine that dies is restarted, and so is one that is alive but no longer answers.
"""

import asyncio
import hashlib
import logging
import os
import shutil
import time
from contextlib import suppress
from urllib.parse import urlsplit

from headstart.config.engine import Engine
from headstart.config.schema import Config
from headstart.core.errors import BrokenAnswer, CallError, ConnectFailed, UserError
from headstart.core.files import folder_name
from headstart.core.tasks import Tasks
from headstart.engine import gpu, llamacpp, slots
from headstart.engine.child import POLL_SECONDS
from headstart.engine.instance import Instance, started
from headstart.engine.launch import EngineFailed, Launch
from headstart.engine.lease import Lease
from headstart.providers.target import Endpoint

log = logging.getLogger(__name__)

RETRY_SECONDS = 5  # after a failed start, calls fail at once for this long
_STEADY_SECONDS = 30  # an engine that dies younger is restarted after ever longer pauses
_SAVE_SECONDS = 10  # the longest that saving prefixes may hold up a shutdown
_STEP_SECONDS = 200  # llama.cpp answers `/slots` between steps, and a large batch on a CPU takes minutes
_MAX_LOG_BYTES = 8 << 20
_LOG_CHECK_SECONDS = 60


class Supervisor:
    """Keeps one local model's engine running, with backoff between restarts."""

    def __init__(self, name: str, settings: Engine, config: Config) -> None:
        self._name, self._settings, self._config = name, settings, config
        self._folder = config.data_dir / "engines" / folder_name(name)
        # A lease for each set of settings: after a reload, the new engine starts while the old one drains.
        self._lease = Lease(self._folder / _digest(settings, config))
        self._owning: asyncio.Task[None] | None = None
        self._instance: Instance | None = None
        self._saved: slots.SavedSlots | None = None
        self._failure, self._retry_at = "", 0.0

    async def endpoint(self) -> Endpoint:
        """A caller that gives up waiting does not stop the start."""
        while True:
            if self._instance and self._instance.child.alive:
                return self._instance.endpoint
            if self._owning is None or self._owning.done():
                if time.monotonic() < self._retry_at:
                    raise EngineFailed(self._failure, retry_after=RETRY_SECONDS)
                if self._lease.take():
                    self._owning = asyncio.create_task(self._own())
                elif borrowed := await self._borrow():
                    return borrowed
            await asyncio.sleep(POLL_SECONDS)

    async def close(self) -> None:
        self._failure, self._retry_at = f"local/{self._name} has been stopped", float("inf")
        try:
            if self._instance and self._instance.child.alive:
                await self._wind_down(self._instance)
        finally:
            if self._owning:
                self._owning.cancel()
                await asyncio.wait([self._owning])
            self._lease.close()

    async def _borrow(self) -> Endpoint | None:
        endpoint = await asyncio.to_thread(self._lease.published)
        return endpoint if endpoint and await _listening(endpoint) else None

    async def _own(self) -> None:
        try:
            pause = 0.0
            while True:
                began = time.monotonic()
                await self._run(await self._plan())
                steady = time.monotonic() - began > _STEADY_SECONDS
                pause = 0 if steady else min(2 * pause + 0.1, RETRY_SECONDS)
                await asyncio.sleep(pause)
        except Exception as error:
            self._failure, self._retry_at = f"local/{self._name}: {error}", time.monotonic() + RETRY_SECONDS
            log.error("%s", self._failure, exc_info=not isinstance(error, CallError | UserError | OSError))
        finally:
            self._lease.give_up()

    async def _plan(self) -> Launch:
        if self._settings.backend != "llamacpp":
            return await asyncio.to_thread(gpu.plan, self._name, self._settings, self._config)
        folder = self._folder / "slots"
        if self._settings.prefix_cache == "disk":
            folder.mkdir(exist_ok=True)
            return await llamacpp.plan(self._name, self._settings, self._config, folder)
        if folder.exists():
            await asyncio.to_thread(shutil.rmtree, folder)
        return await llamacpp.plan(self._name, self._settings, self._config)

    async def _run(self, launch: Launch) -> None:
        """Serve until the engine dies or hangs."""
        async with started(launch, self._folder / "engine.log", self._settings.start_timeout) as instance:
            chores = Tasks()
            try:
                self._watch(instance, chores)
                if launch.weights and self._settings.prefix_cache == "disk":
                    count = self._settings.slot_count
                    self._saved = slots.SavedSlots(instance, self._folder / "slots", launch.weights, count)
                    await self._saved.restore()
                    chores.spawn(self._saved.keep_saved())
                await asyncio.to_thread(self._lease.publish, instance.endpoint)
                self._instance = instance
                await instance.child.ended()
            finally:
                self._instance = None
                self._lease.withdraw()
                await chores.close()
            cause = instance.child.how_it_ended  # its own log may quote prompts, so it is only named
            log.warning("local/%s %s, and is being restarted; its log is %s", self._name, cause, instance.log)

    def _watch(self, instance: Instance, chores: Tasks) -> None:
        chores.every(_LOG_CHECK_SECONDS, lambda: asyncio.to_thread(_bound_log, instance))
        chores.spawn(kill_when_hung(instance, "/health", HEALTH_SECONDS))
        if self._settings.backend == "llamacpp":  # its `/health` answers even if decoding is stuck
            chores.spawn(kill_when_hung(instance, "/slots", _STEP_SECONDS))

    async def _wind_down(self, instance: Instance) -> None:
        """Our own calls have ended, but another process may still be reading an answer."""
        self._lease.withdraw()
        try:
            if self._settings.backend == "llamacpp" and self._lease.has_guests():
                async with asyncio.timeout(self._config.server.drain):
                    await slots.wait_until_idle(instance)
            if self._saved:
                async with asyncio.timeout(_SAVE_SECONDS):
                    await self._saved.save()
        except (TimeoutError, CallError) as error:
            log.warning("local/%s is being stopped before it has finished: %r", self._name, error)


def _digest(settings: Engine, config: Config) -> str:
    """With the paths resolved, as files in different folders may say the same and mean other models."""
    paths = [config.path(model) for model in (settings.model, settings.draft_model) if model]
    described = (settings, [path.resolve() for path in paths if path.exists()])
    return hashlib.sha256(repr(described).encode()).hexdigest()[:12]


async def _listening(endpoint: Endpoint) -> bool:
    address = urlsplit(endpoint.base_url)
    try:
        _, writer = await asyncio.open_connection(address.hostname, address.port)
    except OSError:
        return False
    writer.close()
    return True


def _bound_log(instance: Instance) -> None:
    if instance.log.stat().st_size > _MAX_LOG_BYTES:
        os.truncate(instance.log, 0)


PROBE_PAUSE_SECONDS = 5  # llama.cpp notices that a caller has left only while nobody is asking it anything
HEALTH_SECONDS = 10
MISSES = 3  # in a row, since one may be our own process's fault: it can be suspended in mid-probe


async def kill_when_hung(instance: Instance, path: str, seconds: float) -> None:
    """Probe `path` for as long as the engine answers it within `seconds`."""
    misses = 0
    while misses < MISSES:
        await asyncio.sleep(PROBE_PAUSE_SECONDS)
        misses = 0 if await _answers(instance, path, seconds) else misses + 1
    instance.child.kill(f"stopped answering {path}")


async def _answers(instance: Instance, path: str, seconds: float) -> bool:
    try:
        async with asyncio.timeout(seconds):
            with suppress(EngineFailed):  # an error status is an answer too: `args` can disable an endpoint
                await instance.call(path)
    except (TimeoutError, ConnectFailed, BrokenAnswer):
        return False
    return True
