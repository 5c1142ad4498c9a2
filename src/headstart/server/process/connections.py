"""Accepts client connections without running out of file descriptors, and closes those that say nothing.

asyncio's own server accepts everything that is waiting. A burst would then take every descriptor, and leave
none for the providers. Here connections over the limit wait in the kernel's backlog, until a place is free.
"""

import asyncio
import logging
import resource
import socket
import time
from collections.abc import Callable
from typing import NamedTuple, Self

from aiohttp import web

from headstart.core.tasks import Tasks
from headstart.server.process.drain import InFlight

log = logging.getLogger(__name__)

BACKLOG = 2048
FIRST_REQUEST_SECONDS = 20  # to send a request's headers, on a new connection
IDLE_WHEN_FULL_SECONDS = 1  # then an idle connection gives its place to one that is waiting
_SWEEP_SECONDS, _FULL_SECONDS = 2, 0.02
_OTHER_FILES = 48  # databases, logs, models and the event loop's own
_FOR_REFUSING = 16  # connections beyond the calls' own, on which to answer 429 and health checks


class Capacity(NamedTuple):
    """What the limit on open files leaves room for. A call holds two: its client's and its provider's."""

    calls: int
    connections: int

    @classmethod
    def of_this_process(cls, max_calls: int) -> Self:
        usable = resource.getrlimit(resource.RLIMIT_NOFILE)[0] - _OTHER_FILES
        calls = max(1, (usable - _FOR_REFUSING) // 2)
        return cls(calls, max(2, usable - min(calls, max_calls)))


class Acceptor:
    """Hands a listening socket's connections to aiohttp, up to a limit."""

    def __init__(self, listener: socket.socket, server: web.Server, in_flight: InFlight, limit: int) -> None:
        self._listener, self._server, self._in_flight, self._limit = listener, server, in_flight, limit
        self._loop, self._tasks = asyncio.get_running_loop(), Tasks()
        self._opening = 0  # accepted, but not yet known to aiohttp
        self._idle_since: dict[web.RequestHandler, float] = {}
        self._retry: asyncio.TimerHandle | None = None

    async def __aenter__(self) -> None:
        self._listener.setblocking(False)
        self._listener.listen(BACKLOG)
        self._listen()
        self._tasks.every(_SWEEP_SECONDS, self._sweep)

    async def __aexit__(self, *_: object) -> None:
        """Refuse new connections. Those that are open stay so."""
        self._accept()  # closing would reset those that the kernel has already taken
        if self._retry:
            self._retry.cancel()
        self._loop.remove_reader(self._listener)
        self._listener.close()
        # Cancelled midway, uvloop closes a connection without telling aiohttp, whose request would then hang.
        while self._opening:  # noqa: ASYNC110 (it takes a turn or two)
            await asyncio.sleep(0)
        await self._tasks.close()

    def _listen(self) -> None:
        self._loop.add_reader(self._listener, self._accept)

    def _accept(self) -> None:
        room = self._limit - len(self._server.connections) - self._opening
        self._in_flight.crowded = room <= _FOR_REFUSING
        if room <= 0:
            self._close_idle(lambda _, seconds: seconds > IDLE_WHEN_FULL_SECONDS, crowded=True)
            self._pause()
        for _ in range(room):
            try:
                client, _ = self._listener.accept()
            except (BlockingIOError, ConnectionAbortedError):
                return
            except OSError as error:  # such as hedges having taken the last descriptors
                log.debug("cannot accept a connection yet: %s", error)
                self._pause()
                return
            self._opening += 1
            self._tasks.spawn(self._open(client))

    def _pause(self) -> None:
        self._loop.remove_reader(self._listener)
        if self._retry:
            self._retry.cancel()
        self._retry = self._loop.call_later(_FULL_SECONDS, self._listen)

    async def _open(self, client: socket.socket) -> None:
        try:
            await self._loop.connect_accepted_socket(self._server, client)
        except OSError as error:
            log.debug("a client left as it connected: %s", error)
            client.close()
        finally:
            self._opening -= 1

    async def _sweep(self) -> None:
        self._in_flight.crowded &= self._limit - len(self._server.connections) <= _FOR_REFUSING
        served = {client: at for client, at in self._in_flight.served.items() if client.transport}
        self._in_flight.served = served
        self._close_idle(lambda client, seconds: seconds > FIRST_REQUEST_SECONDS and client not in served)

    def _close_idle(
        self, expired: Callable[[web.RequestHandler, float], bool], *, crowded: bool = False
    ) -> None:
        """Idleness counts from when it was first seen here, which spares each request a timer."""
        now, served = time.monotonic(), self._in_flight.served
        self._idle_since = {
            client: max(self._idle_since.get(client, now), served.get(client, 0.0))
            for client in self._in_flight.idle(self._server, crowded=crowded)
        }
        for client, since in self._idle_since.items():
            if expired(client, now - since):
                client.force_close()
