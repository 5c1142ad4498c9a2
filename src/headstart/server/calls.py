"""The three chat endpoints: parse, run the pipeline, write the answer."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from aiohttp import web

from headstart.core.errors import BadRequest, CallError
from headstart.core.request import Request
from headstart.core.types import Api, Header, JsonObject
from headstart.gateway import Gateway
from headstart.server.body import model_of, read_json
from headstart.server.guard import CALLER
from headstart.server.in_flight import InFlight
from headstart.server.replies import call_headers, error_response
from headstart.wire.answers import StreamWriter, whole_answer

log = logging.getLogger(__name__)

PATHS: dict[Api, str] = {
    "chat": "/v1/chat/completions",
    "responses": "/v1/responses",
    "messages": "/v1/messages",
}

TEND_EVERY_SECONDS = 5
PING_AFTER_SECONDS = 15
# Clients give up after 300 s without a byte. Until then it is better to keep the status code open.
FIRST_PING_AFTER_SECONDS = 240

_STREAM_HEADERS = [
    ("content-type", "text/event-stream"),
    ("cache-control", "no-cache"),
    ("x-accel-buffering", "no"),
]


class CallEndpoints:
    def __init__(self, gateway: Gateway, in_flight: InFlight) -> None:
        self._gateway, self._in_flight = gateway, in_flight
        self._streams: set[_Stream] = set()
        gateway.tasks.every(TEND_EVERY_SECONDS, self._tend_streams)

    async def serve(self, api: Api, http: web.Request) -> web.StreamResponse:
        gateway = self._gateway
        arrived = gateway.clock()
        body, raw = await read_json(http, gateway.config.server.max_body)
        _check_shape(api, body)
        request = gateway.pipeline.request(
            api,
            body,
            purpose="",
            caller=http[CALLER],
            headers=http.headers,
            background=False,
            arrived=arrived,
        )
        request.raw = raw
        try:
            return await (self._stream(http, request) if request.stream else self._whole(request))
        except CallError as error:
            return error_response(api, error, request.call)

    async def _whole(self, request: Request) -> web.Response:
        async with self._gateway.pipeline(request) as answer:
            batches = [batch async for batch in answer]
            body = whole_answer(request, batches)
        headers = call_headers(request.call, batches[0].headers)
        return web.Response(body=body, content_type="application/json", headers=headers)

    async def _stream(self, http: web.Request, request: Request) -> web.StreamResponse:
        stream = _Stream(http, request, StreamWriter(request), request.call.arrived)
        self._streams.add(stream)
        try:
            async with self._gateway.pipeline(request) as answer:
                async for batch in answer:
                    await stream.write(stream.writer.write(batch), batch.headers, batch.final)
        except ConnectionError:
            log.debug("the client of %s left", request.call.record.id)
        except asyncio.CancelledError:
            if stream.response is None or self._in_flight.cut_short is None:
                raise
            await stream.fail(self._in_flight.cut_short)
        except Exception as error:
            if stream.response is None:
                raise
            await stream.fail(error)
        finally:
            self._streams.discard(stream)
        return stream.response or web.StreamResponse()

    async def _tend_streams(self) -> None:
        for stream in list(self._streams):
            await stream.tend()


@dataclass(slots=True, eq=False)
class _Stream:
    http: web.Request
    request: Request
    writer: StreamWriter
    written_at: float
    response: web.StreamResponse | None = None
    ended: bool = False

    async def write(self, data: bytes, upstream: Sequence[Header] = (), last: bool = False) -> None:
        """Waits while the client is behind, and so slows the provider down."""
        self.ended = last
        if self.response is None:
            self.response = _EventStream(
                headers=[*_STREAM_HEADERS, *call_headers(self.request.call, upstream)]
            )
            await self.response.prepare(self.http)
        if last:
            await self.response.write_eof(data)
        elif data:
            self.written_at = self.request.call.clock()
            await self.response.write(data)

    async def fail(self, error: Exception) -> None:
        if not isinstance(error, CallError):
            log.error("call %s failed", self.request.call.record.id, exc_info=error)
            error = CallError("the gateway failed; its log has the cause")
        if not self.ended:
            with suppress(ConnectionError):  # the client has just left, so there is nobody to tell
                await self.write(self.writer.fail(error), last=True)

    async def tend(self) -> None:
        """Keep a silent stream alive, and hang up on a client that has stopped reading for good."""
        call, transport = self.request.call, self.http.transport
        if transport is None or transport.is_closing():
            return
        now = call.clock()
        if transport.get_write_buffer_size():
            if call.deadline is not None and now > call.deadline:
                transport.abort()
        elif not self.ended and now - self.written_at > (
            PING_AFTER_SECONDS if self.response else FIRST_PING_AFTER_SECONDS
        ):
            await self.write(self.writer.ping())


class _EventStream(web.StreamResponse):
    _send_headers_immediately = False  # they leave with the first frames, in one write


def _check_shape(api: Api, body: JsonObject) -> None:
    """Only what the gateway itself relies on. The rest is for the provider to judge."""
    model_of(body)
    if not isinstance(body.get("stream") or False, bool):
        raise BadRequest("`stream` must be true or false")
    if not isinstance(body.get("stream_options") or {}, dict):
        raise BadRequest("`stream_options` must be an object")
    if api != "responses" and not isinstance(body.get("messages"), list):
        raise BadRequest("`messages` is required, and must be a list")
