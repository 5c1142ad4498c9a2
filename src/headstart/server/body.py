"""Reading a client's JSON, within stated limits."""

import msgspec
from aiohttp import web

from headstart.core.errors import BadRequest, TooLarge
from headstart.core.types import JsonObject
from headstart.wire.nesting import TOO_DEEP, too_deep


async def read_json(request: web.Request, limit: int) -> tuple[JsonObject, bytes]:
    """The body as an object, and as it came. `limit` holds after decompression too."""
    raw = await _read(request, limit)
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


def model_of(body: JsonObject) -> str:
    model = body.get("model")
    if not isinstance(model, str) or not model:
        raise BadRequest("`model` is required: a route's name, provider/model, or local")
    return model


async def _read(request: web.Request, limit: int) -> bytes:
    pieces: list[bytes] = []
    size, content = 0, request.content
    if (request.content_length or 0) <= limit:
        while size <= limit:
            if content.at_eof():
                return b"".join(pieces)
            try:
                pieces.append(await content.readany())
            except web.RequestPayloadError as error:
                raise BadRequest("the body could not be read: check its content-encoding") from error
            size += len(pieces[-1])
    raise TooLarge(f"the body is over the limit of {limit / (1 << 20):g} MB (server.max_body)")
