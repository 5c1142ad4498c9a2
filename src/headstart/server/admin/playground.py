"""`POST /api/playground` runs several Chat Completions calls at once, and streams them all as JSON lines.

A browser opens only six connections to a host, so a seventh call of its own would wait, and seem slow.
"""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import msgspec
from aiohttp import web
from msgspec import Meta, Struct

from headstart.core.errors import BadRequest, CallError, ClientLeft, InternalError
from headstart.core.events import Event, Reasoning, Refusal, Text, ToolArguments, ToolCall
from headstart.core.record import CallRecord, PartKind
from headstart.core.request import PREPARE_HEADER
from headstart.core.types import JsonObject
from headstart.server.api.preparations import accept_preparation
from headstart.server.api.requests import begin_call
from headstart.server.http import read_json
from headstart.server.process.session_affinity import passed_on

if TYPE_CHECKING:
    from headstart.gateway import Gateway

log = logging.getLogger(__name__)

MAX_LANES = 32
_LONGEST = 3600  # seconds for which a run is relayed from another worker
_KINDS: dict[type, PartKind] = {Text: "text", Reasoning: "reasoning", Refusal: "refusal"}
_HEADERS = {"content-type": "application/x-ndjson", "cache-control": "no-store", "x-accel-buffering": "no"}


class _Lane(Struct, forbid_unknown_fields=True):
    body: JsonObject
    headers: dict[str, str] = {}


class _Run(Struct, forbid_unknown_fields=True):
    lanes: Annotated[list[_Lane], Meta(min_length=1, max_length=MAX_LANES)]
    session: str = ""  # runs that name the same one are served by one worker, which holds its preparations


class _Piece(Struct):
    kind: PartKind
    text: str
    tool: int | None = None  # which of the answer's tool calls it belongs to
    name: str = ""


class _Update(Struct, omit_defaults=True):
    """One line of the stream. A lane's last has `record` or `error`, or both."""

    lane: int
    call: str | None = None
    ttft_ms: float | None = None
    pieces: list[_Piece] = []
    record: CallRecord | None = None
    error: str | None = None
    preparation: str | None = None  # what became of one, which is its lane's only line


async def run_playground(gateway: "Gateway", http: web.Request) -> web.StreamResponse:
    document, raw = await read_json(http, gateway.config.server.max_body)
    try:
        run = msgspec.convert(document, _Run)
    except msgspec.ValidationError as error:
        raise BadRequest(f"send from 1 to {MAX_LANES} lanes, each with a body: {error}") from None
    if (
        run.session
        and (reply := await passed_on(gateway.worker, http, run.session, raw, _LONGEST)) is not None
    ):
        return reply
    response = web.StreamResponse(headers=_HEADERS)
    await response.prepare(http)

    async def send(update: _Update) -> None:
        try:
            await response.write(msgspec.json.encode(update) + b"\n")
        except ConnectionError as error:
            raise ClientLeft from error

    async def stream(number: int, lane: _Lane) -> None:
        record, failure = None, None
        with suppress(ClientLeft):
            try:
                body = {**lane.body, "stream": True, "stream_options": {"include_usage": True}}
                request = begin_call(gateway, http, "chat", body, lane.headers, gateway.clock())
                if PREPARE_HEADER in lane.headers:
                    accepted = await accept_preparation(gateway, request)
                    await send(_Update(number, preparation=accepted.headers[PREPARE_HEADER]))
                    return
                record = request.call.record
                await send(_Update(number, record.id))  # so that one which hangs can be looked up
                async with gateway.dispatcher(request) as answer:
                    async for frames in answer:
                        if pieces := list(_pieces(frames.events)):
                            await send(_Update(number, record.id, record.ttft_ms, pieces))
            except CallError as error:
                failure = error.message
            except ClientLeft:
                raise
            except Exception:
                log.exception("a call from the playground failed")
                failure = InternalError().message
            await send(_Update(number, record.id if record else None, record=record, error=failure))

    async with asyncio.TaskGroup() as lanes:
        for number, lane in enumerate(run.lanes):
            lanes.create_task(stream(number, lane))
    return response


def _pieces(events: list[Event]) -> Iterator[_Piece]:
    for event in events:
        if isinstance(event, ToolCall):
            yield _Piece("tool_call", "", event.index, event.name)
        elif isinstance(event, ToolArguments):
            yield _Piece("tool_call", event.text, event.index)
        elif isinstance(event, Text | Reasoning | Refusal) and event.text:
            yield _Piece(_KINDS[type(event)], event.text)
