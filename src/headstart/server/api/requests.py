"""Turns an HTTP request into a `Request`, checking only the fields that the gateway relies on."""

import asyncio
from collections.abc import Mapping

from aiohttp import web

from headstart.config.route import Timeouts
from headstart.core.errors import BadRequest, CallError
from headstart.core.large_work import LARGE_WORK
from headstart.core.memo import LargeMemo
from headstart.core.request import Request
from headstart.core.types import Api, JsonObject
from headstart.gateway import Gateway
from headstart.ledger.recording import note_labels
from headstart.providers.registry import LOCAL
from headstart.server.http import read_json
from headstart.server.logs import LOGGED_CALL
from headstart.server.middleware import CALLER, REFUSED_CALL
from headstart.wire import apis
from headstart.wire.request.limits import check_counts
from headstart.wire.size import LARGE_BYTES, is_large


async def read_request(gateway: Gateway, http: web.Request, api: Api, *, embeds: bool = False) -> Request:
    arrived = gateway.clock()
    if said_large := (http.content_length or 0) > LARGE_BYTES:  # so it is refused before it takes any memory
        gateway.shedder.admit_large(LARGE_WORK.backlog(), arrived)
    body, raw = await read_json(http, gateway.config.server.max_body, gateway.config.server.max_values)
    if (large := is_large(raw)) and not said_large:
        gateway.shedder.admit_large(LARGE_WORK.backlog(), gateway.clock())
    deployment = http.match_info.get("deployment")
    if renamed := deployment is not None and body.get("model") != deployment:  # as at Azure, the URL decides
        body["model"] = deployment
    if embeds:
        body.setdefault("model", LOCAL)
    request = begin_call(gateway, http, api, body, http.headers, arrived, embeds=embeds)
    if large:
        request.call.large, request.memo = True, LargeMemo(asyncio.get_running_loop(), body)
    if gateway.config.server.access_log:
        http[LOGGED_CALL] = request.call.record
    request.raw = None if renamed else raw
    return request


def begin_call(
    gateway: Gateway,
    http: web.Request,
    api: Api,
    body: JsonObject,
    headers: Mapping[str, str],
    arrived: float,
    *,
    embeds: bool = False,
) -> Request:
    """A call that is refused here, for a mistyped model say, leaves a record like any other failure."""
    if not (isinstance(model := body.get("model"), str) and model):
        raise BadRequest("`model` is required: a route's name, provider/model, or local")
    try:
        if not embeds:
            _check_chat(api, body)
            check_counts(api, body, gateway.config.server)
        return gateway.dispatcher.request(
            api,
            body,
            purpose="",
            caller=http[CALLER],
            headers=headers,
            background=False,
            arrived=arrived,
            embeds=embeds,
        )
    except CallError as error:
        call = gateway.dispatcher.refused(
            "embeddings" if embeds else api, model, error, http[CALLER], headers
        )
        note_labels(Request(api, body, call, headers, stream=False))
        gateway.ledger.record(call.record)
        http[REFUSED_CALL] = call
        raise


def with_deadline(gateway: Gateway, request: Request) -> Request:
    """Set the route's total timeout on a request that skips the router, which does so for others."""
    route = gateway.config.routes.get(request.call.options.route)
    request.call.deadline = request.call.arrived + (route.timeouts if route else Timeouts()).total
    return request


def _check_chat(api: Api, body: JsonObject) -> None:
    if not isinstance(body.get("stream") or False, bool):
        raise BadRequest("`stream` must be true or false")
    if not isinstance(body.get("stream_options") or {}, dict):
        raise BadRequest("`stream_options` must be an object")
    if not apis.client(api).prompt.plain_input and not isinstance(body.get("messages"), list):
        raise BadRequest("`messages` is required, and must be a list")
