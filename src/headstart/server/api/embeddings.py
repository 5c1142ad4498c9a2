"""`/v1/embeddings`, answered by a provider or by the local embedding model."""

import functools

from aiohttp import web

from headstart.core.errors import CallError
from headstart.core.handler import collect
from headstart.gateway import Gateway
from headstart.server.api.paths import add_api_route
from headstart.server.api.requests import read_request
from headstart.server.http import call_headers, error_response


def add_embeddings_route(app: web.Application, gateway: Gateway) -> None:
    add_api_route(app, "POST", "/embeddings", functools.partial(_serve, gateway))


async def _serve(gateway: Gateway, http: web.Request) -> web.Response:
    request = await read_request(gateway, http, "chat", embeds=True)
    try:
        [answer] = await collect(gateway.dispatcher, request)
    except CallError as error:
        return error_response("chat", error, request.call)
    headers = call_headers(request.call, answer.headers)
    return web.Response(body=answer.raw, content_type="application/json", headers=headers)
