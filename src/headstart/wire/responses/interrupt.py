"""Events of our own inside a Responses stream, relayed or translated, numbered to follow what was sent."""

from headstart.core.types import JsonObject
from headstart.wire import documents, sse
from headstart.wire.documents import count
from headstart.wire.ids import new_id
from headstart.wire.responses.frames import Frames


def failure(error: JsonObject, opening: bytes, latest: bytes) -> bytes:
    """Both events, as OpenAI sends: the SDK raises only on the first, and Codex reads only the second."""
    details = {key: error[key] for key in ("code", "message", "param")}
    first = Frames(_last_number(latest) + 1).event("error", **details, error=error)
    return first + failed(error, opening, first)


def failed(error: JsonObject, opening: bytes, latest: bytes) -> bytes:
    begun = (
        frame["response"]
        for frame in documents.of_stream(opening)
        if documents.string(frame, "response", "id")
    )
    response = next(begun, {"id": new_id("resp_"), "object": "response", "output": []})
    ending = {"status": "failed", "error": {"code": error["code"], "message": error["message"]}}
    return Frames(_last_number(latest) + 1).event("response.failed", response=response | ending)


def keepalive(latest: bytes) -> bytes:
    """It repeats the last number, because the next one is the provider's to use."""
    return sse.frame({"type": "keepalive", "sequence_number": max(_last_number(latest), 0)}, "keepalive")


def _last_number(stream: bytes) -> int:
    return max((count(frame, "sequence_number") for frame in documents.of_stream(stream)), default=-1)
