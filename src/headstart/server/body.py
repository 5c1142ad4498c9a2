"""Reading a client's body, within stated limits."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

import msgspec
from aiohttp import StreamReader, web

from headstart.core.errors import BadRequest, TooLarge, TooSlow
from headstart.core.types import JsonObject
from headstart.wire.nesting import TOO_DEEP, too_deep

UPLOAD_SECONDS = 300  # or a client that goes quiet would keep its place among `max_calls` for ever


async def read_json(http: web.Request, limit: int) -> tuple[JsonObject, bytes]:
    """The body as an object, and as it came. `limit` holds after decompression too."""
    raw = await _read(http, limit)
    try:
        body = msgspec.json.decode(raw)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise BadRequest(f"the body is not valid JSON: {error}") from None
    except RecursionError:
        raise BadRequest(TOO_DEEP) from None
    if not isinstance(body, dict):
        raise BadRequest("the body must be a JSON object")
    if too_deep(body):
        raise BadRequest(TOO_DEEP)
    return body, raw


@asynccontextmanager
async def upload_deadline(what: str) -> AsyncIterator[Callable[[], None]]:
    """Gives a function that starts the time afresh."""
    try:
        async with asyncio.timeout(UPLOAD_SECONDS) as deadline:
            yield lambda: deadline.reschedule(asyncio.get_running_loop().time() + UPLOAD_SECONDS)
    except TimeoutError:
        raise TooSlow(f"{what} did not arrive within {UPLOAD_SECONDS} s") from None


async def _read(http: web.Request, limit: int) -> bytes:
    if (http.content_length or 0) > limit:
        raise _too_large(limit)
    if http.content.is_eof():  # it has all arrived, as most do with their headers, and needs no timer
        return await _read_within(http.content, limit)
    async with upload_deadline("the body"):
        return await _read_within(http.content, limit)


async def _read_within(content: StreamReader, limit: int) -> bytes:
    pieces, size = [], 0
    while not content.at_eof():
        try:
            pieces.append(await content.readany())
        except web.RequestPayloadError as error:
            raise BadRequest("the body could not be read: check its content-encoding") from error
        size += len(pieces[-1])
        if size > limit:
            raise _too_large(limit)
    return b"".join(pieces)


def _too_large(limit: int) -> TooLarge:
    return TooLarge(f"the body is over the limit of {limit / (1 << 20):g} MB (server.max_body)")
