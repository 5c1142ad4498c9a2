"""The connections to one origin: HTTP/2 where a TLS server offers it, and else HTTP/1.1."""

import asyncio
import errno
import logging
import math
import os
import socket
import ssl
import time
from contextlib import suppress
from dataclasses import dataclass

from headstart.core.errors import BrokenAnswer, CallError, ConnectFailed, RateLimited, StaleConnection
from headstart.core.types import Header
from headstart.transport.connection import (
    READ_BYTES,
    TLS_READ_BYTES,
    Connection,
    Connections,
    ConnectionUsedUp,
    NotProcessed,
)
from headstart.transport.dial import Origin, dial, proxy_for
from headstart.transport.http1 import Http1Connection
from headstart.transport.http2 import Http2Connection
from headstart.transport.response import Response

log = logging.getLogger(__name__)

CONNECT_SECONDS = 10
STALE_SECONDS = 2  # a reused connection that closes sooner, with no reply, was closing when we sent
# Under uvicorn's 5 s and a load balancer's usual 60 s, so that a request seldom meets a closing connection.
PLAIN_IDLE_SECONDS, TLS_IDLE_SECONDS = 4, 55
RESENDS = 2  # of a request that the server says it has not processed
# nginx answers a longer header by closing the connection, with everybody else's streams on it.
SHARED_HEADER_BYTES = 8000


@dataclass
class _Dial:
    """A connection on its way, which several requests may be waiting to share."""

    task: asyncio.Task[Connection | CallError]
    waiting: int = 0


class Pool:
    """Sends each request on a connection that has room for it, and opens one when none has."""

    def __init__(self, origin: Origin) -> None:
        self._origin = origin
        self._connections = (
            Connections(TLS_IDLE_SECONDS, TLS_READ_BYTES)
            if origin.tls
            else Connections(PLAIN_IDLE_SECONDS, READ_BYTES)
        )
        self._multiplexes = origin.tls  # until a handshake shows otherwise
        self._dials: list[_Dial] = []
        self._answered_at = -math.inf
        self._cold_because = ""  # what the log last said of warming

    async def send(self, method: str, path: str, headers: list[Header], body: bytes, fresh: bool) -> Response:
        resends = RESENDS
        fresh = fresh or _size(headers) > SHARED_HEADER_BYTES
        while True:
            began, connection = time.monotonic(), None if fresh else self._connections.with_room()
            reused = connection is not None
            connection = connection or await (self._connect(once=True) if fresh else self._next_with_room())
            reply = connection.begin(method, path, headers, body)
            reply.connect_ms = 0.0 if reused else (time.monotonic() - began) * 1000
            try:
                while not reply.status:
                    await reply.next_change()
            except BaseException as error:
                reply.close()
                if isinstance(error, ConnectionUsedUp):  # the requests ahead were taken, so our turn comes
                    continue
                if isinstance(error, NotProcessed) and (resends := resends - 1) >= 0:
                    continue
                unheard = isinstance(error, BrokenAnswer) and not reply.heard
                if reused and unheard and time.monotonic() - began < STALE_SECONDS:
                    message = f"{self._origin.authority} closed the connection without a reply"
                    raise StaleConnection(message) from error
                raise
            self._answered_at = began
            return reply

    async def warm(self) -> None:
        """Open a connection, or keep it open, with a request that carries no key."""
        busy = self._connections.open and time.monotonic() - self._answered_at < TLS_IDLE_SECONDS / 2
        if busy or not self._origin.tls:  # without TLS, connecting is one round trip on a near network
            return
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                (await self.send("HEAD", "/", [], b"", fresh=False)).release()
        except (CallError, TimeoutError) as error:
            why = error.for_log if isinstance(error, CallError) else "timed out"
            if why != self._cold_because:
                log.info("could not warm the connection to %s: %s", self._origin.authority, why)
            self._cold_because = why
        else:
            self._cold_because = ""

    async def close(self) -> None:
        tasks = [each.task for each in self._dials]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        self._connections.close()

    async def _next_with_room(self) -> Connection:
        while self._multiplexes:
            if not self._dials or self._dials[-1].waiting >= self._connections.streams:
                self._dials.append(_Dial(asyncio.create_task(self._connect_for_all())))
            opening = self._dials[-1]
            opening.waiting += 1
            # It goes on if this request gives up, so that the next one pays no handshake.
            opened = await asyncio.shield(opening.task)
            if isinstance(opened, CallError):
                # One for each call.
                raise type(opened)(opened.message, retry_after=opened.retry_after, reason=opened.reason)
            if connection := self._connections.with_room():
                return connection
            if not opened.requests:
                raise self._unreachable("it took no request on a new connection")
        return await self._connect()

    async def _connect_for_all(self) -> Connection | CallError:
        try:
            return await self._connect()
        except CallError as error:
            return error
        finally:
            self._dials = [each for each in self._dials if each.task is not asyncio.current_task()]

    async def _connect(self, once: bool = False) -> Connection:
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                link = await dial(self._origin)
        except (OSError, ValueError) as error:
            raise self._unreachable(_cause(error)) from error
        self._multiplexes = link.multiplexes
        return (Http2Connection if self._multiplexes else Http1Connection)(link, self._connections, once)

    def _unreachable(self, reason: str) -> CallError:
        """Running out of file descriptors is our own limit, and must not count against the provider."""
        if os.strerror(errno.EMFILE) in reason:
            return RateLimited("the gateway has reached its limit on open files (ulimit -n)", retry_after=1)
        with suppress(ValueError):  # the proxy's address is not valid, and `reason` says so
            if self._origin.tls and (proxy := proxy_for(self._origin.host)):
                reason += f", by way of the proxy at {proxy.hostname}"
        return ConnectFailed(
            f"could not connect to {self._origin.authority}: {reason}", reason=f"unreachable ({reason})"
        )


def _cause(error: OSError | ValueError) -> str:
    """Why no connection was made, in words that are the same each time."""
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"TLS certificate refused: {getattr(error, 'verify_message', None) or error}".rstrip(".")
    if isinstance(error, ssl.SSLError):
        return f"TLS handshake failed: {getattr(error, 'reason', None) or error}"
    if isinstance(error, socket.gaierror):
        return f"DNS lookup failed: {error.strerror}"
    if isinstance(error, OSError) and error.errno:
        return os.strerror(error.errno)
    if isinstance(error, TimeoutError):
        return f"timed out after {CONNECT_SECONDS:g} s"
    return str(error) or "the server hung up"


def _size(headers: list[Header]) -> int:
    return len("".join(map("".join, headers)).encode(errors="replace"))
