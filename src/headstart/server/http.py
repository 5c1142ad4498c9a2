"""HTTP helpers for the endpoints: bounded request bodies, response headers and error responses."""

import asyncio
import math
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from urllib.parse import quote

import msgspec
from aiohttp import StreamReader, web

from headstart.config.server import MAX_VALUES
from headstart.core.errors import BadRequest, CallError, OverSpent, Refused, TooSlow
from headstart.core.request import Call, on_thread
from headstart.core.surrogates import without_lone_surrogates
from headstart.core.types import Api, Header, JsonObject
from headstart.ledger.recording import phases
from headstart.wire import apis, slices
from headstart.wire.documents import TOO_DEEP, too_deep
from headstart.wire.request.limits import check_bytes, check_values
from headstart.wire.response.errors import error_body
from headstart.wire.size import LARGE_BYTES

# Or a client that goes quiet would keep its place among `max_calls` for ever.
UPLOAD_SECONDS, SILENT_SECONDS = 300, 20


async def read_json(http: web.Request, limit: int, max_values: int = MAX_VALUES) -> tuple[JsonObject, bytes]:
    """The body as an object, and as it came. `limit` holds after decompression too."""
    pieces = await _read(http, limit)
    if sum(map(len, pieces)) > min(LARGE_BYTES, max_values):
        return await on_thread(_parse_large, pieces, max_values)
    return _parse(b"".join(pieces))


def _parse_large(pieces: list[bytes], max_values: int) -> tuple[JsonObject, bytes]:
    check_values(raw := b"".join(pieces), max_values)
    return _parse(raw, slices.decode)


def _parse(raw: bytes, decode: Callable[[bytes], object] = msgspec.json.decode) -> tuple[JsonObject, bytes]:
    try:
        body, raw = _decode(raw, decode)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise BadRequest(f"the body is not valid JSON: {error}") from None
    except RecursionError:
        raise BadRequest(TOO_DEEP) from None
    if not isinstance(body, dict):
        raise BadRequest("the body must be a JSON object")
    if too_deep(body):
        raise BadRequest(TOO_DEEP)
    return body, raw


def _decode(raw: bytes, decode: Callable[[bytes], object]) -> tuple[object, bytes]:
    try:
        return decode(raw), raw
    except msgspec.DecodeError:
        repaired = without_lone_surrogates(raw)
        return decode(repaired), repaired


@asynccontextmanager
async def upload_deadline(what: str) -> AsyncIterator[Callable[[], None]]:
    """Time out a stalled upload. Yields a function that restarts the timer."""
    try:
        async with asyncio.timeout(UPLOAD_SECONDS) as deadline:
            yield lambda: deadline.reschedule(asyncio.get_running_loop().time() + UPLOAD_SECONDS)
    except TimeoutError:
        raise TooSlow(f"{what} did not arrive within {UPLOAD_SECONDS} s") from None


async def _read(http: web.Request, limit: int) -> list[bytes]:
    check_bytes(http.content_length or 0, limit)
    if http.content.is_eof():  # it has all arrived, as most do with their headers, and needs no timer
        return await _read_within(http.content, limit, StreamReader.readany)
    async with upload_deadline("the body"):
        return await _read_within(http.content, limit, _next_piece)


async def _next_piece(content: StreamReader) -> bytes:
    try:
        async with asyncio.timeout(SILENT_SECONDS):
            return await content.readany()
    except TimeoutError:
        raise TooSlow(f"no more of the body came for {SILENT_SECONDS} s") from None


async def _read_within(
    content: StreamReader, limit: int, read: Callable[[StreamReader], Awaitable[bytes]]
) -> list[bytes]:
    pieces, size = [], 0
    while not content.at_eof():
        try:
            pieces.append(await read(content))
        except web.RequestPayloadError as error:
            raise BadRequest("the body could not be read: check its content-encoding") from error
        size += len(pieces[-1])
        check_bytes(size, limit)
    return pieces


def client_api(request: web.Request) -> Api:
    return apis.api_at(request.path, request.headers)


def call_headers(call: Call, upstream: Iterable[Header] = ()) -> list[Header]:
    record = call.record
    spans = record.phases if record.total_ms else phases(record, call.elapsed_ms())
    timing = ", ".join([f"{name};dur={ms:.2f}" for name, ms in spans.items()])
    headers = [*upstream, *call.reply_headers, ("x-headstart-call", record.id)]
    headers += [("x-headstart-cache", record.cache), ("server-timing", timing)]
    if target := record.target:
        headers.append(("x-headstart-target", _printable(target)))
    return headers


def _printable(target: str) -> str:
    return target if target.isascii() else quote(target)


def error_response(api: Api, error: CallError, call: Call | None = None) -> web.Response:
    upstream = error.headers if isinstance(error, Refused) else ()
    response = web.Response(
        status=error.status,
        body=error_body(api, error),
        content_type="application/json",
        headers=call_headers(call, upstream) if call else list(upstream),
    )
    if isinstance(error, Refused) and error.target:  # its body stays as it came, and seldom says whose it is
        response.headers["x-headstart-target"] = _printable(error.target)
    if error.retry_after is not None:
        response.headers.setdefault("retry-after", str(math.ceil(error.retry_after)))
    if isinstance(error, OverSpent) or error.cause == "policy":
        response.headers["x-should-retry"] = "false"
    elif call and len(call.record.attempts) > 1 and not error.transient:
        # Waiting helps only if another target's failure may pass. No SDK would retry this status unasked.
        waits = [each.retry_after or 0.0 for each in call.failures.values() if each.transient]
        response.headers["x-should-retry"] = "true" if waits and call.raceable else "false"
        if soonest := min(waits, default=0.0):
            response.headers["retry-after"] = str(math.ceil(soonest))
    return response
