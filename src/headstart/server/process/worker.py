"""One worker process: serves until it is signalled to stop, and reloads the configuration when it changes."""

import asyncio
import gc
import logging
import signal
import sys
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from pathlib import Path
from socket import socket
from typing import Any, NamedTuple, TypeAlias

from headstart.config.load import DEFAULT_FILE, load_config
from headstart.config.schema import Config
from headstart.config.server import ServerConfig, is_loopback
from headstart.core.errors import UserError
from headstart.core.files import Stamp, stamp_of
from headstart.gateway import Gateway, WorkerId
from headstart.server.app import listening
from headstart.server.logs import configure_logging
from headstart.server.process import collector
from headstart.server.process.drain import LINGER_SECONDS
from headstart.server.process.sockets import allow_many_sockets

log = logging.getLogger(__name__)

OnReload: TypeAlias = Callable[[ServerConfig], None]
OnReady: TypeAlias = Callable[[Gateway], Coroutine[Any, Any, None]]

WATCH_SECONDS = 1.0
SAVING_SECONDS = 0.1  # a file that is half written may be a valid configuration


class Loaded(NamedTuple):
    """A configuration, with the stamp that its file had when it was read."""

    config: Config
    file: Path  # watched even if it does not exist yet
    stamp: Stamp | None


def load(file: Path | None) -> Loaded:
    watched = (file or Path(DEFAULT_FILE)).absolute()
    stamp = stamp_of(watched)  # first, so that a change during the reading is seen later
    return Loaded(load_config(file), watched, stamp)


async def run_worker(loaded: Loaded, listener: socket, worker_id: WorkerId, on_ready: OnReady) -> None:
    """Serve until SIGTERM or SIGINT, then let streams finish and write the last records."""
    allow_many_sockets()
    sys.setswitchinterval(0.001)  # or a busy thread holds the loop up for 5 ms at a time
    # asyncio notes every async generator, to close it at exit. Ours, several a call, close themselves.
    sys.set_asyncgen_hooks(firstiter=None)
    loop, stop = asyncio.get_running_loop(), asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stop.set)
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # until there is a gateway to reload
    async with serving(loaded, listener, worker_id, configure_logging, LINGER_SECONDS) as (gateway, reloader):
        loop.add_signal_handler(signal.SIGHUP, lambda: gateway.tasks.spawn(reloader.reload()))
        gc.freeze()  # what is loaded stays, so collections need not walk it
        gc.set_threshold(20_000)  # calls free what they make, so looking every 700 objects finds nothing
        gateway.tasks.every(collector.EVERY_SECONDS, collector.Collector().collect_if_due)
        gateway.tasks.spawn(on_ready(gateway))
        await stop.wait()


@asynccontextmanager
async def serving(
    loaded: Loaded,
    listener: socket,
    worker_id: WorkerId,
    on_reload: OnReload = lambda _: None,
    linger: float = 0.0,
) -> AsyncIterator[tuple[Gateway, "Reloader"]]:
    """A gateway that answers on `listener` and follows its file. It changes nothing else in the process."""
    async with Gateway.open(loaded.config, worker=worker_id) as gateway:
        host = listener.getsockname()[0]
        if not is_loopback(host) and gateway.keys.known and not gateway.keys.required:
            raise UserError(
                f"listening on {host} without keys would let anyone spend yours; "
                "run `headstart keys create NAME --admin` first"
            )
        reloader = Reloader(gateway, loaded, on_reload)
        await reloader.if_changed()  # it may have, long since, if this worker replaces another
        gateway.tasks.every(WATCH_SECONDS, reloader.if_changed)
        async with listening(gateway, listener, linger):
            yield gateway, reloader


class Reloader:
    """Applies the configuration file whenever it is saved. A bad one is logged, and changes nothing."""

    def __init__(self, gateway: Gateway, loaded: Loaded, on_reload: OnReload) -> None:
        self._on_reload = on_reload
        self._gateway, self._file, self._seen = gateway, loaded.file, loaded.stamp
        self._one_at_a_time = asyncio.Lock()

    async def if_changed(self) -> None:
        if (stamp := await asyncio.to_thread(stamp_of, self._file)) != self._seen:
            await asyncio.sleep(SAVING_SECONDS)
            if await asyncio.to_thread(stamp_of, self._file) == stamp:
                await self.reload()

    async def reload(self) -> None:
        async with self._one_at_a_time:
            self._seen = await asyncio.to_thread(stamp_of, self._file)
            try:
                # An empty file is what a failed `render > headstart.toml` leaves.
                config = await asyncio.to_thread(load_config, self._file, may_be_empty=False)
                await self._gateway.reload(config)
            except UserError as error:
                log.error("the old configuration stays in force: %s", error)
            else:
                self._on_reload(config.server)
                log.info("the configuration is reloaded")
