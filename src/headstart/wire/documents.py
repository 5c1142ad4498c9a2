"""Lenient access to JSON that others wrote, as the official SDKs read it, and a limit on its nesting."""

import gc
import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec

from headstart.core.errors import BrokenAnswer
from headstart.core.types import JsonObject
from headstart.wire.framing import sse

_decode_object = msgspec.json.Decoder(dict).decode


def as_strict_json(data: bytes) -> bytes:
    """Strict JSON from what only Python accepts: NaN, infinities, half characters and a byte order mark."""
    try:
        text = json.dumps(json.loads(data.decode("utf-8-sig", "replace")), ensure_ascii=False)
        return msgspec.json.encode(json.loads(text.encode(errors="replace")))  # which writes NaN as null
    except (ValueError, RecursionError) as error:
        message = "The provider sent an answer that is not JSON."
        raise BrokenAnswer(message, reason="its answer is not JSON") from error


def load(data: bytes) -> Any:
    try:
        return msgspec.json.decode(data)
    except (ValueError, RecursionError):
        return json.loads(as_strict_json(data))


def of_stream(stream: bytes) -> Iterator[JsonObject]:
    if stream.startswith(b"data: {"):  # if it holds nothing but such lines, they need no framing
        lines = stream.removesuffix(sse.DONE_FRAME).removeprefix(b"data: ").split(b"\n\ndata: ")
        with suppress(ValueError, RecursionError):
            return iter(list(map(_decode_object, lines)))
    return (load(data) for data in map(sse.data_of, sse.split(stream)) if data.startswith(b"{"))


def parse_object(text: str | bytes) -> JsonObject | None:
    """None unless the text is a complete JSON object."""
    try:
        return _decode_object(text)
    except (ValueError, RecursionError):
        return None


def field(document: Any, *path: str) -> Any:
    """What is at the path, or None wherever the document has another shape."""
    for key in path:
        document = document.get(key) if isinstance(document, dict) else None
    return document


def count(document: Any, *path: str) -> int:
    """The positive number at the path, or else 0."""
    for key in path:  # `field`, inlined: every answer's usage comes this way
        document = document.get(key) if type(document) is dict else None
    return int(document) if type(document) in (int, float) and 0 < document < 2**53 else 0


def string(document: Any, *path: str) -> str:
    value = field(document, *path)
    return value if isinstance(value, str) else ""


def objects(document: Any, *path: str) -> list[JsonObject]:
    value = field(document, *path)
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def with_nested(document: JsonObject, key: str, **values: Any) -> JsonObject:
    """A copy with these values set in the object at `key`."""
    inner = document.get(key)
    return document | {key: (inner if isinstance(inner, dict) else {}) | values}


MAX_DEPTH = 128
TOO_DEEP = f"the body is nested too deeply: the limit is {MAX_DEPTH} levels"


def too_deep(document: JsonObject) -> bool:
    level: list[Any] = [document]
    for _ in range(MAX_DEPTH):
        # What these lists and dicts hold, gathered in C: a loop here would cost as much as parsing did.
        level = gc.get_referents(*level)
        if not level:
            return False
    return any(isinstance(value, dict | list) for value in level)
