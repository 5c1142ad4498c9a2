"""Tracks a worker's requests in flight, to bound their number and to drain them at shutdown."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeAlias

from aiohttp import web
from aiohttp.typedefs import Handler

from headstart.core.errors import RateLimited, Unavailable
from headstart.core.request import PREPARE_HEADER
from headstart.gateway.overload import RETRY_SECONDS, LoadShedder, overloaded
from headstart.render.units import plural
from headstart.server.api.paths import is_client_path
from headstart.wire import apis
from headstart.wire.response.errors import error_body

ServerHandler: TypeAlias = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]

DRAIN_POLL_SECONDS = 0.05
LINGER_SECONDS = 0.5  # for which a worker that is stopping leaves an idle connection open

_FIRST_BYTES = 1024
_STOPPING = "the gateway is stopping"


class InFlight:
    """Admits requests as far as the limits and the load allow, and waits for them when the worker stops."""

    def __init__(self, room_for_calls: int, shedder: LoadShedder) -> None:
        self._room_for_calls = room_for_calls  # by the limit on open files
        self._requests: dict[asyncio.Task[object] | None, web.Request] = {}
        self._load = shedder
        self.served: dict[web.RequestHandler, float] = {}  # when each connection's last request ended
        self.crowded = False  # connections are waiting for a place, so none is kept alive
        self.draining = False
        self._last_calls_until = 0.0  # while draining, a request that comes before then is still served
        self.cut_short: Unavailable | None = None  # once set, the cause of every cancellation

    def shedding_before(self, app: ServerHandler) -> ServerHandler:
        """At twice its capacity a worker refuses as many calls as it serves, so most refusals skip the app.

        Those whose answer needs more headers are left to `serve`.
        """
        load = self._load
        bodies = {api: error_body(api, overloaded()) for api in apis.ENDPOINTS.values()}
        headers = {"content-type": "application/json", "retry-after": str(RETRY_SECONDS)}

        async def refuse(request: web.BaseRequest) -> web.Response:
            load.count_refusal(background=PREPARE_HEADER in request.headers)
            body = bodies[apis.api_at(request.path, request.headers)]
            return web.Response(status=429, body=body, headers=headers)

        def handle(request: web.BaseRequest) -> Awaitable[web.StreamResponse]:
            if self._sheds(request) and not (self.draining or self.crowded or "origin" in request.headers):
                return refuse(request)
            return app(request)

        return handle

    async def serve(self, handler: Handler, request: web.Request, limit: int) -> web.StreamResponse:
        if self.draining and (time.monotonic() >= self._last_calls_until or request.path == "/ready"):
            raise Unavailable(_STOPPING)
        load, is_call = self._load, request.method == "POST"
        if is_call and load.calls >= limit:
            raise RateLimited(
                f"the limit of {plural(limit, 'call')} in flight is reached (server.max_calls)", retry_after=1
            )
        if is_call and load.calls >= self._room_for_calls:
            full = f"{load.calls} calls are in flight, all that the limit on open files allows (ulimit -n)"
            raise RateLimited(full, retry_after=1)
        if self._sheds(request):
            raise load.refusal(background=PREPARE_HEADER in request.headers)
        self._requests[task := asyncio.current_task()] = request
        load.calls += is_call
        try:
            return await handler(request)
        except asyncio.CancelledError:
            if self.cut_short:
                raise self.cut_short from None
            raise
        finally:
            del self._requests[task]
            load.calls -= is_call
            self.served[request.protocol] = time.monotonic()

    def _sheds(self, request: web.BaseRequest) -> bool:
        behind = self._load.calls >= self._load.limit or self._load.catching_up
        return behind and request.method == "POST" and is_client_path(request.path)

    async def drain(self, server: web.Server, seconds: float, linger: float) -> None:
        """Give running requests `seconds` to finish, and then end them with an error.

        A proxy does not resend a POST that met a closing connection. So in the first half of the time, a
        connection may `linger` for one more request, whose reply tells the proxy that it is the last.
        """
        self.draining, began = True, time.monotonic()
        self._last_calls_until = began + seconds / 2 if linger else 0.0
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while self._close_idle(server, began, linger):  # noqa: ASYNC110 (an event would cost every call)
                    await asyncio.sleep(DRAIN_POLL_SECONDS)
        self.cut_short = Unavailable(_STOPPING)
        for task in filter(None, self._requests):
            task.cancel()

    def idle(self, server: web.Server, *, crowded: bool = False) -> list[web.RequestHandler]:
        """The connections with no request in flight, nor the end of an answer waiting for a slow reader.

        Where others wait for a place, so is one whose body has hardly begun.
        """
        in_use = {each.protocol for each in self._requests.values() if not (crowded and _hardly_begun(each))}
        return [
            client
            for client in server.connections
            if client not in in_use and not (client.transport and client.transport.get_write_buffer_size())
        ]

    def _close_idle(self, server: web.Server, began: float, linger: float) -> bool:
        """Close idle connections, so that clients go elsewhere. True if any is still in use."""
        idle, now = self.idle(server), time.monotonic()
        if now < self._last_calls_until:
            idle = [client for client in idle if now >= max(self.served.get(client, 0.0), began) + linger]
        for client in idle:
            client.force_close()
        return bool(self._requests) or len(idle) < len(server.connections)


def _hardly_begun(request: web.Request) -> bool:
    return not request.content.is_eof() and request.content.total_bytes < _FIRST_BYTES
