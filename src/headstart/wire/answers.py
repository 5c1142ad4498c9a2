"""Answers in and out: any provider's bytes into batches, and any batches into the client's bytes."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from headstart.core.errors import BrokenAnswer, CallError, Refused
from headstart.core.events import Batch, NativeOnly, Start, Usage
from headstart.core.request import Request
from headstart.core.types import Api, JsonObject
from headstart.wire import documents, sse
from headstart.wire.chat import whole as chat
from headstart.wire.chat.read import ChatReader
from headstart.wire.errors import error_body, error_document, late_error, read_error
from headstart.wire.ids import new_id
from headstart.wire.messages import whole as messages
from headstart.wire.messages.read import MessagesReader
from headstart.wire.quirks import Quirks
from headstart.wire.reader import Reader
from headstart.wire.responses import whole as responses
from headstart.wire.responses.read import ResponsesReader

__all__ = [
    "AnswerReader",
    "StreamWriter",
    "assemble",
    "error_body",
    "read_error",
    "read_whole",
    "whole_answer",
    "with_fresh_id",
]


class _Codec(NamedTuple):
    reader: Callable[[Quirks], Reader]
    assemble: Callable[[Iterable[JsonObject]], JsonObject]
    replay: Callable[[JsonObject], Iterator[bytes]]
    id_prefix: str


_CODECS: Mapping[Api, _Codec] = {
    "chat": _Codec(ChatReader, chat.assemble, chat.replay, "chatcmpl-"),
    "messages": _Codec(MessagesReader, messages.assemble, messages.replay, "msg_"),
    "responses": _Codec(ResponsesReader, responses.assemble, responses.replay, "resp_"),
}


class AnswerReader:
    """A provider's stream, read as it comes.

    An error event or garbage sets `failure`, and the batch then holds only the frames before it.
    Nothing is read after a failure or a final batch. A frame over the limit raises `BrokenAnswer`.
    """

    __slots__ = ("_api", "_ended", "_framer", "_read", "failure")

    def __init__(self, api: Api, quirks: Quirks) -> None:
        self.failure: CallError | None = None
        self._api = api
        self._ended = False
        self._framer = sse.Framer()
        self._read = _CODECS[api].reader(quirks).read_frame

    def feed(self, data: bytes) -> Batch | None:
        frames = self._framer.feed(data)
        return self._batch(frames) if frames and not self._ended else None

    def end(self) -> Batch | None:
        """At the end of the body: the terminal event may lack its blank line. Any other rest was cut."""
        if self._ended or not self._framer.unfinished:
            return None
        batch = self._batch([bytes(self._framer.unfinished)])
        if not isinstance(self.failure, Refused):
            self.failure = None
        return batch if batch and batch.final else None

    def _batch(self, frames: list[bytes]) -> Batch | None:
        batch = Batch(self._api, b"".join(frames), [])
        for position, frame in enumerate(frames):
            if not (data := sse.data_of(frame)):
                continue
            known = len(batch.events)
            try:
                try:
                    self._read(data, batch)
                except (ValueError, RecursionError):
                    _read_odd(self._read, data, batch)
            except CallError as failure:
                del batch.events[known:]
                return self._failed(failure, batch, frames, position)
            if batch.final:
                self._ended = True
                break
        return batch

    def _failed(self, failure: CallError, batch: Batch, frames: list[bytes], position: int) -> Batch | None:
        self.failure, self._ended = failure, True
        if isinstance(failure, Refused):
            failure.frame = b"".join(frames[position:])
        batch.raw = b"".join(frames[:position])
        return batch if batch.raw else None


def _read_odd(read: Callable[[bytes, Batch], None], data: bytes, batch: Batch) -> None:
    """Any JSON can be relayed, even where we cannot tell what it means. Anything else is garbage."""
    strict = documents.mended(data)
    try:
        read(strict, batch)
    except (ValueError, RecursionError):
        document = documents.load(strict)
        if documents.field(document, "error"):
            raise late_error(batch.api, document) from None
        if batch.whole and not isinstance(document, dict):
            raise BrokenAnswer("The provider's answer is not a JSON object.") from None
        if any(documents.field(document, key) for key in ("choices", "delta")):
            batch.events.append(NativeOnly("content of an unknown shape"))


def read_whole(api: Api, quirks: Quirks, body: bytes) -> Batch:
    batch = Batch(api, body, [], final=True, whole=True)
    read = _CODECS[api].reader(quirks).read_whole
    try:
        read(body, batch)
    except (ValueError, RecursionError):
        _read_odd(read, body, batch)
    return batch


def assemble(batches: Sequence[Batch]) -> Batch:
    """A complete stream as the whole answer that its provider would have given."""
    first = batches[0]
    if first.whole:
        return first
    if not batches[-1].final:
        raise BrokenAnswer("The provider's stream ended before the answer was complete.")
    return Batch(
        first.api,
        _assembled(first.api, b"".join([batch.raw for batch in batches])),
        [event for batch in batches for event in batch.events],
        token=any(batch.token for batch in batches),
        visible=any(batch.visible for batch in batches),
        final=True,
        whole=True,
        headers=first.headers,
    )


def _assembled(api: Api, stream: bytes) -> bytes:
    with _expecting_shape():
        return msgspec.json.encode(_CODECS[api].assemble(documents.of_stream(stream)))


@contextmanager
def _expecting_shape() -> Iterator[None]:
    """A relay lets any JSON through, but an answer can change its form only if it has its API's shape."""
    try:
        yield
    except (LookupError, TypeError, AttributeError, RecursionError) as error:
        raise BrokenAnswer("The provider's answer does not have the shape of its API.") from error


def with_fresh_id(batch: Batch) -> Batch:
    fresh = new_id(_CODECS[batch.api].id_prefix)
    events = [Start(fresh, event.model) if isinstance(event, Start) else event for event in batch.events]
    return replace(batch, raw=msgspec.json.encode(documents.load(batch.raw) | {"id": fresh}), events=events)


class StreamWriter:
    def __init__(self, request: Request) -> None:
        self._api = request.api
        self._hide = request.api == "chat" and not documents.field(
            request.body, "stream_options", "include_usage"
        )

    def write(self, batch: Batch) -> bytes:
        raw = b"".join(_CODECS[batch.api].replay(documents.load(batch.raw))) if batch.whole else batch.raw
        if self._hide and Usage in map(type, batch.events):
            return b"".join(
                f
                for f in sse.split(raw)
                if not any(d.get("usage") and not d.get("choices") for d in documents.of_stream(f))
            )
        return raw

    def fail(self, error: CallError) -> bytes:
        if isinstance(error, Refused) and error.api == self._api and error.frame:
            return error.frame
        return sse.frame(
            {"type": "error"} | error_document(self._api, error), None if self._api == "chat" else "error"
        )

    def ping(self) -> bytes:
        return b": ping\n\n"


def whole_answer(request: Request, batches: Sequence[Batch]) -> bytes:
    return assemble(batches).raw
