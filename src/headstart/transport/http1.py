"""An HTTP/1.1 connection: one request at a time, whose reply httptools parses."""

import asyncio
from typing import cast

import httptools

from headstart.core.errors import BrokenAnswer
from headstart.core.types import Header
from headstart.transport.connection import (
    MAX_HEAD_BYTES,
    READ_BYTES,
    UPLOAD_BYTES,
    Connection,
    Connections,
    IncomingResponse,
)
from headstart.transport.dial import Link

# Reading stops past this. The read that passes it may also complete a TLS record of 16 KB.
PAUSE_AFTER_BYTES = 2 * READ_BYTES


class Http1Connection(Connection):
    """Stopping a request closes the connection, since HTTP/1.1 has no other way to say so."""

    def __init__(self, link: Link, pool: Connections, once: bool) -> None:
        super().__init__(link, pool, once)
        self._tcp = link.tcp
        if link.tcp is not link.transport:
            link.tcp.set_protocol(_SmallReads(cast(asyncio.BufferedProtocol, link.tcp.get_protocol())))
        self._parser = httptools.HttpResponseParser(self)
        self._reply: _Reply | None = None
        self._head_bytes, self._head_only, self._uploading = 0, False, False

    def _send(self, method: str, path: str, headers: list[Header], body: bytes) -> IncomingResponse:
        lines = "".join([f"{name}: {value}\r\n" for name, value in headers])
        lines += f"host: {self._authority}\r\ncontent-length: {len(body)}\r\n"
        head = f"{method} {path} HTTP/1.1\r\n{lines}\r\n"
        self._reply, self._head_bytes, self._head_only = _Reply(self._tcp), 0, method == "HEAD"
        self.transport.writelines((head.encode("utf-8", "surrogateescape"), body[:UPLOAD_BYTES]))
        if len(body) > UPLOAD_BYTES:
            self._upload_soon(memoryview(body))
        return self._reply

    def _upload_soon(self, body: memoryview) -> None:
        """The first slice of `body` has been written."""
        self._uploading = len(body) > UPLOAD_BYTES
        if self._uploading:
            asyncio.get_running_loop().call_soon(self._upload, body[UPLOAD_BYTES:])

    def _upload(self, rest: memoryview) -> None:
        if not self.transport.is_closing():
            self.transport.write(rest[:UPLOAD_BYTES])
            self._upload_soon(rest)

    def buffer_updated(self, nbytes: int) -> None:
        reply = self._reply
        if reply is None:
            self.retire()
            return
        reply.heard = True
        try:
            self._parser.feed_data(self._pool.buffer[:nbytes])
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            reply.fail(BrokenAnswer(f"the reply is not valid HTTP: {error}", reason="its reply is not HTTP"))
            self.retire()
        if reply.status:
            reply.arrived()
        else:
            self._head_bytes += nbytes
            if self._head_bytes > MAX_HEAD_BYTES:
                reply.fail(BrokenAnswer(f"the reply's headers are over {MAX_HEAD_BYTES} bytes"))

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        reply, self._reply = self._reply, None
        if reply is None:
            return
        framed = "content-length" in reply.headers or "transfer-encoding" in reply.headers
        if reply.status and not framed and exc is None:
            reply.finish()
        else:
            reply.fail(BrokenAnswer("the connection closed before the reply was complete"))

    def on_header(self, name: bytes, value: bytes) -> None:
        if self._reply and not self._reply.status:  # or it is a trailer
            self._reply.add_header(name.decode("latin-1").lower(), value.decode(errors="replace"))

    def on_headers_complete(self) -> None:
        status = self._parser.get_status_code()
        if self._reply and status >= 600:
            self._reply.fail(BrokenAnswer(f"the reply's status, {status}, is not one of HTTP's"))
        elif self._reply and status >= 200:
            self._reply.status = status
            self._reply.wake()
            if self._head_only:  # this parser would wait for the body that the headers describe
                self.on_message_complete()
                self._parser = httptools.HttpResponseParser(self)

    def on_body(self, body: bytes) -> None:
        if self._reply:
            self._reply.receive(body)

    def on_message_complete(self) -> None:
        reply = self._reply
        if reply is None:
            return
        if not reply.status:  # an interim reply, such as 100 Continue
            reply.headers.clear()
            return
        self._reply = None
        reply.finish()
        reply.resume()
        if not self._parser.should_keep_alive() or self._uploading or self.transport.get_write_buffer_size():
            self.retire()
        self._request_ended()


class _SmallReads(asyncio.BufferedProtocol):
    """Stands between TCP and TLS, which would take 256 KB at once however slow the client."""

    def __init__(self, tls: asyncio.BufferedProtocol) -> None:
        self._tls = tls

    def get_buffer(self, sizehint: int) -> memoryview:
        return memoryview(self._tls.get_buffer(READ_BYTES))[:READ_BYTES]

    def buffer_updated(self, nbytes: int) -> None:
        self._tls.buffer_updated(nbytes)

    def eof_received(self) -> bool | None:
        return self._tls.eof_received()

    def connection_lost(self, exc: Exception | None) -> None:
        self._tls.connection_lost(exc)

    def pause_writing(self) -> None:
        self._tls.pause_writing()

    def resume_writing(self) -> None:
        self._tls.resume_writing()


class _Reply(IncomingResponse):
    def __init__(self, transport: asyncio.Transport) -> None:
        super().__init__()
        self._transport = transport
        self._held_bytes, self._paused = 0, False

    def receive(self, data: bytes) -> None:
        self.unread.append(data)
        self._held_bytes += len(data)
        if self._held_bytes > PAUSE_AFTER_BYTES and not self._paused:
            self._paused = True
            self._transport.pause_reading()

    def resume(self) -> None:
        if self._paused and not self._transport.is_closing():
            self._transport.resume_reading()
        self._paused = False

    def _caught_up(self) -> None:
        self._held_bytes = 0
        if self._paused:
            self.resume()

    def _stop_server(self) -> None:
        self._transport.abort()
