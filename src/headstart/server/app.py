"""Every route that the gateway serves."""

import functools
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from socket import socket

from aiohttp import web

from headstart.core.errors import UnknownModel
from headstart.core.types import JsonObject
from headstart.gateway import Gateway
from headstart.server.admin import add_admin_routes
from headstart.server.batch_routes import add_batch_routes
from headstart.server.calls import PATHS, CallEndpoints
from headstart.server.guard import CALLER, allow_origin, guard, is_loopback
from headstart.server.in_flight import InFlight
from headstart.server.purge import add_purge_routes
from headstart.server.side_calls import add_side_routes

BACKLOG = 2048
LAST_WRITE_SECONDS = 1


def create_app(gateway: Gateway, on_loopback: bool) -> web.Application:
    in_flight = InFlight()
    app = web.Application(middlewares=[guard(gateway, in_flight, on_loopback)])
    endpoints = CallEndpoints(gateway, in_flight)
    for api, path in PATHS.items():
        app.router.add_post(path, functools.partial(endpoints.serve, api))

    def allowed_models(request: web.Request) -> list[str]:
        key, pipeline = gateway.keys.named(request[CALLER]), gateway.pipeline
        return [name for name in pipeline.models() if key is None or key.allows(pipeline.route_for(name))]

    async def models(request: web.Request) -> web.Response:
        names = allowed_models(request) or [""]
        listing = [_describe(name) for name in names if name]
        ends = {"has_more": False, "first_id": names[0] or None, "last_id": names[-1] or None}
        return web.json_response({"object": "list", "data": listing, **ends})

    async def model(request: web.Request) -> web.Response:
        name, key = request.match_info["name"], gateway.keys.named(request[CALLER])
        route = gateway.pipeline.route_for(name)
        if key and not key.allows(route):
            raise UnknownModel(f"unknown model {name!r}")
        return web.json_response(_describe(name))

    async def health(request: web.Request) -> web.Response:
        return web.json_response({"status": "ok"})

    async def before_headers(request: web.Request, response: web.StreamResponse) -> None:
        allow_origin(request, response, gateway.config.server)

    app.router.add_get("/v1/models", models)
    app.router.add_get("/v1/models/{name:.+}", model)
    app.router.add_get("/health", health)
    app.on_shutdown.append(lambda _: in_flight.drain(gateway.config.server.drain))
    app.on_response_prepare.append(before_headers)
    add_side_routes(app, gateway)
    add_batch_routes(app, gateway)
    add_purge_routes(app, gateway)
    add_admin_routes(app, gateway)
    return app


@asynccontextmanager
async def listening(gateway: Gateway, listener: socket) -> AsyncIterator[None]:
    """Serve on a bound socket. Leaving stops accepting, and lets the calls in flight finish."""
    app = create_app(gateway, is_loopback(listener.getsockname()[0]))
    runner = web.AppRunner(
        app, handler_cancellation=True, access_log=None, shutdown_timeout=LAST_WRITE_SECONDS
    )
    await runner.setup()
    try:
        await web.SockSite(runner, listener, backlog=BACKLOG).start()
        yield
    finally:
        await runner.cleanup()


def _describe(name: str) -> JsonObject:
    """With the fields of both OpenAI's and Anthropic's listings."""
    openai = {"id": name, "object": "model", "created": 0, "owned_by": "headstart"}
    return {**openai, "type": "model", "display_name": name, "created_at": "1970-01-01T00:00:00Z"}
