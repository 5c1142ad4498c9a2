"""Answers a preparation at once with a 202, and lets its work go on in the background."""

import asyncio
import logging
from typing import Any

from aiohttp import web
from msgspec.structs import replace

from headstart.core.errors import BadRequest, CallError
from headstart.core.events import Event, Frames, Start, Stop, Usage
from headstart.core.request import PREPARE_HEADER, Request
from headstart.gateway import Gateway
from headstart.server.http import call_headers
from headstart.wire import apis
from headstart.wire.response.ids import new_id
from headstart.wire.response.stream import StreamWriter, assemble

log = logging.getLogger(__name__)


async def accept_preparation(gateway: Gateway, request: Request) -> web.Response:
    """Raises what would refuse any call, such as a key's limit. What fails later shows only in the record."""
    _mark(gateway, request)
    accepted: asyncio.Future[None] = asyncio.get_running_loop().create_future()
    work = gateway.tasks.spawn(_run(gateway, request, accepted))
    either: list[asyncio.Future[Any]] = [accepted, work]
    await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
    if not accepted.done():
        raise work.result() or CallError("the preparation ended before it was accepted")
    answer = _empty_answer(request)
    return web.Response(
        status=202,
        body=StreamWriter(request).write(answer) if request.stream else answer.raw,
        content_type="text/event-stream" if request.stream else "application/json",
        headers=call_headers(request.call),
    )


def _mark(gateway: Gateway, request: Request) -> None:
    call, mode = request.call, request.headers[PREPARE_HEADER].strip().lower()
    route = gateway.config.routes.get(call.options.route)
    if mode not in ("prompt", "answer"):
        raise BadRequest(f"{PREPARE_HEADER} must be `prompt` or `answer`")
    if route is None or route.prepare is None:
        fix = "add `prepare = {}` to it" if route else "call a route that has `prepare = {}`"
        raise BadRequest(f"{call.options.route!r} takes no preparations; {fix}")
    if not call.options.session:
        raise BadRequest("a preparation needs x-headstart-session, with the same value as the real call")
    call.options = replace(call.options, prepare=mode, background=True, fresh=True)
    call.record.purpose, call.record.background = "prepare", True


async def _run(gateway: Gateway, request: Request, accepted: asyncio.Future[None]) -> CallError | None:
    try:
        async with gateway.dispatcher(request) as work:
            accepted.set_result(None)
            async for _ in work:
                pass
    except CallError as error:
        log.debug("preparation %s failed: %s", request.call.record.id, error.for_log)
        return error
    return None


def _empty_answer(request: Request) -> Frames:
    """A whole answer with no content, so that an SDK's parser and stream helpers take it like any other."""
    protocol = apis.client(request.api)
    events: list[Event] = [Start(new_id(protocol.id_prefix), request.body["model"]), Stop("stop"), Usage()]
    written = protocol.writer(request).write(Frames(request.api, b"", events, final=True))
    return assemble([Frames(request.api, written, [], final=True)])
