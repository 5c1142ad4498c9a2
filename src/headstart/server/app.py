"""Builds the aiohttp application with every endpoint, and serves it on a socket."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from socket import socket

from aiohttp import web
from aiohttp.http import RawRequestMessage

from headstart.config.server import is_loopback
from headstart.gateway import Gateway
from headstart.server.admin.keys import add_key_routes
from headstart.server.admin.routes import add_admin_routes
from headstart.server.api.batch_routes import add_batch_routes
from headstart.server.api.completions import add_completion_routes
from headstart.server.api.count_tokens import add_count_tokens_route
from headstart.server.api.embeddings import add_embeddings_route
from headstart.server.api.models import add_model_routes
from headstart.server.logs import access_log, http_server_log
from headstart.server.middleware import allow_origin, guard
from headstart.server.process.connections import Acceptor, Capacity
from headstart.server.process.drain import InFlight
from headstart.server.process.session_affinity import listening_to_peers

LAST_WRITE_SECONDS = 1


def create_app(gateway: Gateway, in_flight: InFlight, on_loopback: bool) -> web.Application:
    async def add_headers(http: web.Request, response: web.StreamResponse) -> None:
        allow_origin(http, response, gateway.config.server)
        if in_flight.draining or in_flight.crowded:
            response.headers["connection"] = "close"
            response.force_close()

    app = web.Application(middlewares=[guard(gateway, in_flight, on_loopback)])
    if gateway.config.server.access_log:
        app.middlewares.insert(0, access_log(gateway))
    app.on_response_prepare.append(add_headers)

    app.router.add_get("/health", _health)
    app.router.add_get("/ready", _health)  # the guard answers 503 until the gateway can take calls
    add_completion_routes(app, gateway, in_flight)
    add_count_tokens_route(app, gateway)
    add_embeddings_route(app, gateway)
    add_model_routes(app, gateway)
    add_batch_routes(app, gateway)
    add_key_routes(app, gateway)
    add_admin_routes(app, gateway)
    return app


@asynccontextmanager
async def listening(gateway: Gateway, listener: socket, linger: float = 0.0) -> AsyncIterator[None]:
    """Serve on a bound socket. Leaving stops accepting, and lets the calls in flight finish."""
    capacity = Capacity.of_this_process(gateway.config.server.max_calls)
    in_flight = InFlight(capacity.calls, gateway.shedder)
    gateway.tasks.spawn(gateway.shedder.watch())
    runner = web.AppRunner(
        create_app(gateway, in_flight, is_loopback(listener.getsockname()[0])),
        handler_cancellation=True,
        access_log=None,
        logger=http_server_log(),
        shutdown_timeout=LAST_WRITE_SECONDS,
    )
    await runner.setup()
    assert runner.server
    runner.server.request_factory = partial(_make_request, runner.server.request_factory)
    if not gateway.config.server.access_log:  # which is the app's to write
        runner.server.request_handler = in_flight.shedding_before(runner.server.request_handler)
    try:
        async with (
            listening_to_peers(runner, gateway.worker),
            Acceptor(listener, runner.server, in_flight, capacity.connections),
        ):
            yield
        # Not as a shutdown hook: by then aiohttp discards the rest of a body that is still arriving.
        await in_flight.drain(runner.server, gateway.config.server.drain, linger)
    finally:
        await runner.cleanup()


def _make_request(
    make: Callable[..., web.BaseRequest], message: RawRequestMessage, *rest: object
) -> web.BaseRequest:
    """aiohttp quotes an unknown `Expect` header in its refusal, and fails if that is not UTF-8."""
    request = make(message, *rest)
    if message.headers.get("expect", "").isascii():
        return request
    return request.clone(headers={**request.headers, "Expect": "unknown"})


async def _health(_: web.Request) -> web.Response:
    return web.json_response({"status": "ok"})
