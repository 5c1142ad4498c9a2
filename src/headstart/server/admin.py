"""The dashboard, its JSON under `/api/`, and `/metrics`."""

import asyncio
from contextlib import suppress
from typing import TYPE_CHECKING

import msgspec
from aiohttp import web

from headstart.ledger.database import DatabaseUnavailable

if TYPE_CHECKING:
    from headstart.gateway import Gateway


def add_admin_routes(app: web.Application, gateway: "Gateway") -> None:
    async def calls(request: web.Request) -> web.Response:
        with suppress(TimeoutError, DatabaseUnavailable):
            await asyncio.wait_for(gateway.ledger.flush(), 10)
        found = await asyncio.to_thread(
            gateway.ledger.history.calls, limit=int(request.query.get("limit", 100))
        )
        return web.Response(body=msgspec.json.encode({"calls": found}), content_type="application/json")

    app.router.add_get("/api/calls", calls)
