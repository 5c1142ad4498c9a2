"""`/v1/messages/count_tokens`: the provider's own count of a prompt, or else our estimate."""

import asyncio
import functools
import logging
from collections.abc import Sequence
from dataclasses import replace
from urllib.parse import quote

import msgspec
from aiohttp import web

from headstart.config.providers import ModelConfig
from headstart.core.errors import CallError, Forbidden, Unsupported
from headstart.core.events import Frames
from headstart.core.request import Request
from headstart.gateway import Gateway
from headstart.providers.catalogue import load_catalogue
from headstart.providers.outgoing import encode_for, fit
from headstart.providers.upstream import Upstream
from headstart.server.api.paths import add_api_route
from headstart.server.api.requests import read_request, with_deadline
from headstart.wire.quirks import Quirks

log = logging.getLogger(__name__)

_NO_SUCH_ENDPOINT = (404, 405, 501)


def add_count_tokens_route(app: web.Application, gateway: Gateway) -> None:
    add_api_route(app, "POST", "/messages/count_tokens", functools.partial(_serve, gateway))


async def _serve(gateway: Gateway, http: web.Request) -> web.Response:
    """Not recorded as a call: it is free, clients send it in bursts, and it has no first token."""
    request = with_deadline(gateway, await read_request(gateway, http, "messages"))
    route, key = request.call.options.route, gateway.keys.named(request.caller)
    if key and not key.allows(route):
        raise Forbidden(f"this key may not use {route!r}")
    counted = await count_tokens(request, gateway.upstreams(route))
    return web.Response(body=counted.raw, content_type="application/json", headers=list(counted.headers))


async def count_tokens(request: Request, upstreams: Sequence[Upstream]) -> Frames:
    for upstream in upstreams:
        provider = upstream.target.provider
        if request.api not in provider.apis or not load_catalogue()[provider.kind].count_tokens:
            continue
        named = request.call.options.direct
        try:
            return await _relayed(request, upstream, named)
        except CallError as error:
            cannot_count = not provider.kind and error.status in _NO_SUCH_ENDPOINT
            if not cannot_count and (named or not (error.transient or error.lasting)):
                raise
            log.debug("%s did not count tokens: %s", upstream.target.name, error.for_log)
    tokens = await asyncio.to_thread(_estimate, request)
    return Frames("messages", msgspec.json.encode({"input_tokens": tokens}), [], final=True, unary=True)


async def _relayed(request: Request, upstream: Upstream, verbatim: bool) -> Frames:
    # Without the model's limits: a prompt that is too long must still be counted.
    target = msgspec.structs.replace(upstream.target, settings=ModelConfig())
    outgoing = await encode_for(target, request, "messages", verbatim=verbatim)
    answer = await upstream.unary("/messages/count_tokens", request, outgoing)
    answer.headers = [*answer.headers, ("x-headstart-target", quote(target.name, safe="/:@"))]
    return answer


def _estimate(request: Request) -> int:
    from headstart.prompt.tokens import prompt_tokens, text_tokens

    try:
        # As a Chat model would read it: without signatures, and with the whole text of its documents.
        body = fit(request, "chat", Quirks(), ModelConfig()).body
    except Unsupported:
        return prompt_tokens(request)
    tokens = prompt_tokens(replace(request, api="chat", body=body, raw=None, memo={}))
    form = body.get("response_format")
    return tokens + (text_tokens(msgspec.json.encode(form).decode()) if form else 0)
