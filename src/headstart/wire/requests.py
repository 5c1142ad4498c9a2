"""A client's request as the bytes that one target is sent."""

import msgspec
from msgspec import Struct

from headstart.config.providers import ModelConfig
from headstart.core.errors import Unsupported
from headstart.core.request import Request
from headstart.core.types import Api, Header, JsonObject
from headstart.wire.headers import upstream_headers
from headstart.wire.quirks import Quirks

_top_level = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


class Outgoing(Struct, gc=False):
    body: bytes
    headers: list[Header]
    dropped: list[str]


def encode(
    request: Request,
    target_api: Api,
    model: str,
    quirks: Quirks,
    settings: ModelConfig,
    stream: bool,
    *,
    verbatim: bool = False,
) -> Outgoing:
    """`verbatim`: the client named this very target, so in its own API the provider alone is the judge."""
    if target_api != request.api:
        raise Unsupported(f"a {request.api} request cannot be sent to a {target_api} provider")
    body: JsonObject = _top_level(request.raw) if request.raw else dict(request.body)
    body["model"] = model
    if stream != bool(request.body.get("stream")):
        body["stream"] = stream
    if stream and target_api == "chat" and quirks.ask_for_usage:
        body["stream_options"] = {**(request.body.get("stream_options") or {}), "include_usage": True}
    return Outgoing(msgspec.json.encode(body), upstream_headers(request, target_api), [])
