"""The innermost handler: sends one request to one target over HTTP, and reads its answer as frames."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import closing
from functools import lru_cache
from types import TracebackType
from typing import Self, TypeAlias

from headstart.core.errors import BrokenAnswer, ConnectFailed, Refused, StaleConnection
from headstart.core.events import Frames
from headstart.core.handler import Relay, Sink
from headstart.core.record import AttemptRecord
from headstart.core.request import Request, on_thread
from headstart.core.types import Header, UpstreamApi
from headstart.providers.auth import ApiKey
from headstart.providers.causes import classify
from headstart.providers.meter import Meter
from headstart.providers.outgoing import encode_for
from headstart.providers.redact import Redactor
from headstart.providers.target import Endpoint, Target
from headstart.transport.client import Response, Transport
from headstart.transport.timeouts import StreamTimeout
from headstart.wire import apis
from headstart.wire.chat.echo import EchoFilter
from headstart.wire.messages.protocol import BETA_HEADER
from headstart.wire.request.translate import Outgoing
from headstart.wire.response.errors import read_error
from headstart.wire.response.stream import AnswerReader, read_unary
from headstart.wire.size import LARGE_BYTES
from headstart.wire.tools import may_have_side_effects

Locate: TypeAlias = Callable[[str], Awaitable[Endpoint]]  # finds, and if need be starts, a local model


# Beginnings of the names of headers that belong to one connection or origin, and are wrong at another.
_NOT_RELAYED = (
    *("connection", "keep-alive", "transfer-encoding", "trailer", "upgrade", "proxy-", "content-"),
    *("date", "server", "set-cookie", "alt-svc", "strict-transport-security", "access-control-", "vary"),
    *("cache-control", "www-authenticate", "location", "x-headstart-"),
)

_redactor_of = lru_cache(maxsize=256)(Redactor)


class Upstream:
    """The HTTP side of one target. Calling it makes a chat attempt; `unary` and `send` reach other paths."""

    def __init__(
        self, target: Target, transport: Transport, locate: Locate, stall: float | None = None
    ) -> None:
        self.target, self.stall = target, stall
        self._transport, self._locate = transport, locate

    def __call__(self, request: Request, attempt: AttemptRecord) -> "_Exchange":
        return _Exchange(self, request, attempt)

    async def unary(
        self, path: str, request: Request, outgoing: Outgoing, attempt: AttemptRecord | None = None
    ) -> Frames:
        """POST one JSON document and return the reply unparsed, as for embeddings and token counts."""
        timeout = StreamTimeout(request.call.clock, request.call.deadline)
        meter = Meter(request, attempt) if attempt else None
        with closing(timeout), timeout:
            response, redactor = await self.send(
                request.api, path, outgoing.headers, outgoing.body, meter, request=request
            )
            with closing(response):
                body = redactor.body(await response.read_all())
        return Frames(request.api, body, [], final=True, unary=True, headers=_relayed(response, redactor))

    async def send(
        self,
        api: UpstreamApi,
        path: str,
        headers: Sequence[Header],
        body: bytes,
        meter: Meter | None = None,
        *,
        request: Request | None = None,
        method: str = "POST",
        content_type: str = "application/json",
    ) -> tuple[Response, Redactor]:
        """Authenticate and send. Returns once a 2xx's headers are in; any other status is raised."""
        provider = self.target.provider
        endpoint, credentials = provider.by_api.get(api) or (provider.endpoint, provider.credentials)
        endpoint = endpoint or await self._locate(self.target.model)
        url = endpoint.url(path, self.target.model)
        authorization = await (credentials or ApiKey(endpoint.key)).authorize(method, url, body)
        headers = _merged(headers, [("content-type", content_type), *authorization.headers])
        if meter:
            meter.sending()
        # llama.cpp drops some streams that follow another on a kept-alive connection.
        fresh = self.target.quirks.always_stream
        try:
            response = await self._transport.send(method, url, headers, body, fresh=fresh)
        except StaleConnection:
            if may_have_side_effects(request) if request else method != "GET":
                raise
            response = await self._transport.send(method, url, headers, body, fresh=True)
        except ConnectFailed:
            if not provider.former:
                raise
            response = await self._transport.send(
                method, provider.former.url(path), headers, body, fresh=fresh
            )
        if meter:
            meter.headers(response.status, response.connect_ms)
        redactor = _redactor_of(*authorization.secrets)
        if response.status >= 300:
            with closing(response):
                raise await _refusal(api, response, redactor, body, self.target)
        return response, redactor


class _Exchange(Relay):
    """One attempt. It is its own iterator, since this runs for every chunk and generators cost more."""

    _response: Response
    _redactor: Redactor
    _echo: EchoFilter | None = None
    _sink: Sink | None = None
    _next: Frames | None = None  # what `_take` has left for `__anext__` to yield

    def __init__(self, upstream: Upstream, request: Request, attempt: AttemptRecord) -> None:
        self._upstream, self._request, self._attempt = upstream, request, attempt
        self._api = upstream.target.api_for(request)
        self._meter = Meter(request, attempt)
        self._clock = request.call.clock
        self._timeout = StreamTimeout(self._clock, request.call.deadline, upstream.stall)
        self._reader: AnswerReader | None = None
        self._headers: list[Header] | None = None
        self._open = self._progressed = self._exhausted = False

    async def __aenter__(self) -> Self:
        try:
            with self._timeout:
                await self._begin()
        except BaseException as error:
            self._end(error)
            raise
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._end(error)

    def relay_to(self, sink: Sink) -> None:
        self._sink = sink

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Frames:
        if self._meter.complete:
            raise StopAsyncIteration
        if self._progressed:  # counted from here, so that a slow client is not taken for a stall
            self._timeout.progressed_at = self._clock()
        try:
            with self._timeout:
                frames, reader = None, self._reader
                while frames is None:
                    if reader is None:
                        frames = await self._unary_answer()
                    elif reader.failure or self._exhausted:
                        frames = _last_frames(reader)
                    elif await self._response.feed(self._take):
                        frames, self._next = self._next, None
                    else:
                        self._exhausted = True
        except Refused as error:  # it came after a 200
            await _classified(error, self._request.raw or b"", self._upstream.target)
            raise
        self._progressed = self._meter.see(frames)
        if self._headers:
            frames.headers, self._headers = self._headers, None
        return frames

    def _take(self, data: bytes) -> bool:
        """Parse a piece of the stream and offer it to the sink. False once `__anext__` has to go on."""
        assert self._reader
        frames = self._reader.feed(data)
        if frames and self._sink and not (frames.final or self._headers) and self._sink(frames):
            if self._meter.see(frames):
                self._timeout.progressed_at = self._clock()
        elif frames:
            self._next = frames
            return False
        return self._reader.failure is None

    async def _begin(self) -> None:
        request, attempt, target = self._request, self._attempt, self._upstream.target
        stream = request.stream or request.needs_stream or target.quirks.always_stream
        record = request.call.record
        verbatim = request.call.options.direct
        outgoing = await encode_for(
            target, request, self._api, stream=stream, verbatim=verbatim, tier=attempt.tier
        )
        attempt.tier, protocol = outgoing.tier, apis.upstream(self._api, target.quirks.host)
        if outgoing.dropped:
            record.dropped += [name for name in outgoing.dropped if name not in record.dropped]

        self._meter.asked_for_stream = stream
        response, self._redactor = await self._upstream.send(
            self._api, outgoing.path, outgoing.headers, outgoing.body, self._meter, request=request
        )
        self._response, self._open = response, True
        self._headers = _relayed(response, self._redactor)
        self._meter.tier_synonym = protocol.tiers.reported_as.get(attempt.tier or "")
        if served := protocol.tiers.in_headers(response.headers):
            self._meter.served(served)
            self._meter.tier_in_headers = True
        if outgoing.echo:
            self._echo = EchoFilter(outgoing.echo)
        if protocol.stream_type in response.headers.get("content-type", "").lower():
            self._reader = AnswerReader(self._api, target.quirks, self._redactor.body, self._echo)
            attempt.streamed = True

    async def _unary_answer(self) -> Frames:
        body = self._redactor.body(await self._response.read_all())
        return read_unary(
            self._api, self._upstream.target.quirks, self._echo.unary(body) if self._echo else body
        )

    def _end(self, error: BaseException | None) -> None:
        self._timeout.close()
        self._meter.close(error)
        if self._open and self._meter.complete:
            self._response.release()
        elif self._open:
            self._response.close()


def _last_frames(reader: AnswerReader) -> Frames:
    """Of a stream that has failed, or whose body has ended."""
    if not reader.failure and (frames := reader.end()):
        return frames
    raise reader.failure or BrokenAnswer("the provider's stream ended before the answer was complete")


def _merged(forwarded: Sequence[Header], ours: Sequence[Header]) -> list[Header]:
    """Ours replace the client's of the same name, except that lists of betas add up."""
    own = dict(ours)
    if BETA_HEADER in own:
        own[BETA_HEADER] = ",".join(
            [*(value for name, value in forwarded if name == BETA_HEADER), own[BETA_HEADER]]
        )
    return [header for header in forwarded if header[0] not in own] + list(own.items())


def _relayed(response: Response, redactor: Redactor) -> list[Header]:
    headers = [header for header in response.headers.items() if not header[0].startswith(_NOT_RELAYED)]
    if redactor.finds("".join(response.headers.values())):
        return [(name, redactor.text(value)) for name, value in headers]
    return headers


async def _refusal(
    api: UpstreamApi, response: Response, redactor: Redactor, sent: bytes, target: Target
) -> Refused | BrokenAnswer:
    """The error that a reply other than a 2xx stands for."""
    if response.status < 400:
        return BrokenAnswer(
            f"the provider answered {response.status}; redirects are not followed: check base_url",
            reason=f"it redirects (status {response.status}), so check base_url",
        )
    body = redactor.error(await response.read_all())
    error = read_error(api, response.status, _relayed(response, redactor), body, target.quirks.host)
    return await _classified(error, sent, target)


async def _classified(error: Refused, sent: bytes, target: Target) -> Refused:
    error.target = target.name
    return await on_thread(classify, error, sent) if len(sent) > LARGE_BYTES else classify(error, sent)
