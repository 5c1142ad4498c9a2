"""The batch endpoints' routes. Their code needs SQLAlchemy, so it is loaded after start-up, off the loop."""

import asyncio
import functools
import importlib
from typing import TYPE_CHECKING

from aiohttp import web

from headstart.cluster.leader import RENEW_SECONDS
from headstart.core.errors import Unavailable
from headstart.gateway import Gateway
from headstart.ledger.database import DatabaseUnavailable

if TYPE_CHECKING:
    from headstart.server.batches import BatchEndpoints

_ROUTES = [
    ("POST", "/v1/files", "upload"),
    ("GET", "/v1/files", "list_files"),
    ("GET", "/v1/files/{id}", "show_file"),
    ("GET", "/v1/files/{id}/content", "download"),
    ("DELETE", "/v1/files/{id}", "delete_file"),
    ("POST", "/v1/batches", "create"),
    ("GET", "/v1/batches", "list_jobs"),
    ("GET", "/v1/batches/{id}", "show_job"),
    ("POST", "/v1/batches/{id}/cancel", "cancel"),
]


def add_batch_routes(app: web.Application, gateway: Gateway) -> None:
    endpoints: BatchEndpoints | None = None

    async def loaded() -> "BatchEndpoints":
        nonlocal endpoints
        if endpoints is None:
            module = await asyncio.to_thread(importlib.import_module, "headstart.server.batches")
            endpoints = endpoints or module.BatchEndpoints(gateway)
        return endpoints

    async def serve(name: str, request: web.Request) -> web.StreamResponse:
        try:
            response: web.StreamResponse = await getattr(await loaded(), name)(request)
        except DatabaseUnavailable as error:
            raise Unavailable(
                "files and batches are out of reach while the database is", retry_after=5
            ) from error
        return response

    async def look_for_work() -> None:
        if gateway.ledger.database.opened:
            await (await loaded()).runner.look_for_work()

    app.add_routes(web.route(method, path, functools.partial(serve, name)) for method, path, name in _ROUTES)
    gateway.tasks.every(RENEW_SECONDS, look_for_work, leader_only=True)
