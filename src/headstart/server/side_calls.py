"""The endpoints beside the three chat APIs: counting tokens, and embeddings."""

import functools

from aiohttp import web

from headstart.config.routing import Timeouts
from headstart.core.errors import CallError, Forbidden
from headstart.core.handler import collect
from headstart.core.request import Request
from headstart.gateway import Gateway
from headstart.gateway.embeddings import embed
from headstart.server.counting import count_tokens
from headstart.server.replies import call_headers, error_response
from headstart.server.requests import read_request


def add_side_routes(app: web.Application, gateway: Gateway) -> None:
    app.router.add_post("/v1/messages/count_tokens", functools.partial(_count_tokens, gateway))
    app.router.add_post("/v1/embeddings", functools.partial(_embeddings, gateway))


async def _count_tokens(gateway: Gateway, http: web.Request) -> web.Response:
    """Not a call: it is free, clients send it in bursts, and it has no first token to measure."""
    request = _with_deadline(gateway, await read_request(gateway, http, "messages"))
    route, key = request.call.record.route, gateway.keys.named(request.caller)
    if key and not key.allows(route):
        raise Forbidden(f"this key may not use {route!r}")
    counted = await count_tokens(request, gateway.upstreams(route))
    return web.Response(body=counted.raw, content_type="application/json", headers=list(counted.headers))


async def _embeddings(gateway: Gateway, http: web.Request) -> web.Response:
    request = _with_deadline(gateway, await read_request(gateway, http, "chat", embeds=True))
    try:
        [answer] = await collect(functools.partial(embed, gateway), request)
    except CallError as error:
        return error_response("chat", error, request.call)
    headers = call_headers(request.call, answer.headers)
    return web.Response(body=answer.raw, content_type="application/json", headers=headers)


def _with_deadline(gateway: Gateway, request: Request) -> Request:
    """These pass no router, which is what sets a chat call's."""
    route = gateway.config.routes.get(request.call.record.route)
    request.call.deadline = request.call.arrived + (route.timeouts if route else Timeouts()).total
    return request
