"""The gateway's log, as text or JSON lines on standard error, and the optional access log.

No line holds a prompt, an answer or a key's secret.
"""

import atexit
import logging
import logging.handlers
import queue
import re
import sys
import threading
import time
import traceback
from contextlib import suppress
from datetime import UTC, datetime
from types import TracebackType

import msgspec
from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler, Middleware

from headstart.config.server import ServerConfig
from headstart.core.errors import CallError, Unauthorized
from headstart.core.log_once import ONCE
from headstart.core.record import CallRecord
from headstart.gateway import Gateway
from headstart.render.lines import PlainFormatter
from headstart.render.units import plural
from headstart.server.middleware import CALLER, presented_key

access = logging.getLogger("headstart.access_log")
banner = logging.getLogger("headstart.banner")
log = logging.getLogger(__name__)

LOGGED_CALL = web.RequestKey("logged_call", CallRecord)  # a client that leaves gets no headers to name it
MAX_WAITING_LINES = 10_000
CLIENT_LEFT = 499  # nginx's status for it
QUIET_SECONDS, MAX_KINDS = 300, 1000  # a line that could flood is not repeated for so long

# A URL's login, path and query, as libraries write them. Any of these may be a key.
_IN_A_URL = re.compile(r"(://|url: )(?:[^/\s]*@)?([^/?\s'\"]*)[^\s'\"]*")
_GROUP_MARGIN = r"(?: +\| )?"  # which Python puts before each line of an exception in a group


def configure_logging(settings: ServerConfig) -> None:
    """Take over this process's log. Call it again when the settings change."""
    root = logging.getLogger()
    if not any(isinstance(handler, _OffTheLoop) for handler in root.handlers):
        root.addHandler(_OffTheLoop())
    text = PlainFormatter("%(asctime)s %(levelname)s %(message)s")
    for handler in root.handlers:
        handler.setFormatter(_JsonLines() if settings.log_format == "json" else text)
    logging.getLogger("headstart").setLevel(settings.log_level.upper())
    for always in access, banner:
        always.setLevel(logging.INFO)
    logging.captureWarnings(True)
    sys.excepthook = _log_uncaught
    threading.excepthook = lambda ended: _log_uncaught(ended.exc_type, ended.exc_value, ended.exc_traceback)
    sys.unraisablehook = lambda lost: _log_uncaught(lost.exc_type, lost.exc_value, lost.exc_traceback)


def _log_uncaught(kind: type[BaseException], error: BaseException | None, _: TracebackType | None) -> None:
    """Python would print it as plain text."""
    if not issubclass(kind, KeyboardInterrupt | SystemExit):
        log.error("%s was not caught", kind.__name__, exc_info=error)


def http_server_log() -> logging.Logger:
    """For aiohttp, whose errors quote the line that it could not parse, be that a key or a prompt."""
    logger = logging.getLogger("headstart.http")
    logger.addFilter(_without_the_request)
    return logger


def _without_the_request(record: logging.LogRecord) -> bool:
    error = record.exc_info[1] if record.exc_info else None
    if not isinstance(error, HttpProcessingError | web.RequestPayloadError):
        return True
    log.info("a client sent a request that is not valid HTTP (%s)", type(error).__name__, extra=ONCE)
    return False


def access_log(gateway: Gateway) -> Middleware:
    @web.middleware
    async def log_access(request: web.Request, handler: Handler) -> web.StreamResponse:
        began, response, status = time.monotonic(), None, CLIENT_LEFT
        try:
            response = await handler(request)
            status = response.status
            return response
        except web.HTTPException as error:
            status = error.status
            raise
        finally:
            headers = response.headers if response is not None else {}
            record = request.get(LOGGED_CALL)
            fields = {
                "method": request.method,
                "path": request.rel_url.raw_path,  # without the query, which may hold a key
                "status": status,
                "ms": round((time.monotonic() - began) * 1000, 1),
                "client": request.remote,
                "key": _key_name(request, gateway),
                "call": record.id if record else headers.get("x-headstart-call"),
                "target": (record and record.target) or headers.get("x-headstart-target"),
            }
            fields = {name: value for name, value in fields.items() if value is not None}
            access.info(
                " ".join(f"{name}={value}" for name, value in fields.items()), extra={"fields": fields}
            )

    return log_access


def _key_name(request: web.Request, gateway: Gateway) -> str | None:
    """Also of a key that was refused, since that is the one which an operator looks for."""
    if CALLER in request:
        return request[CALLER] or None
    try:
        key = presented_key(request, gateway)
    except Unauthorized:  # the header cannot be read
        return None
    return key.name if key else None


class _OffTheLoop(logging.handlers.QueueHandler):
    """Writes from a thread, so that a log collector which stops reading cannot stop the calls."""

    def __init__(self) -> None:
        super().__init__(queue.Queue(MAX_WAITING_LINES))
        self._lost = 0
        self.addFilter(_NoRepeats())
        writer = logging.handlers.QueueListener(self.queue, logging.StreamHandler())
        writer.start()
        atexit.register(_finish, writer)

    def prepare(self, record: logging.LogRecord) -> logging.LogRecord:
        if not _is_ours(record):
            record.msg, record.args = _IN_A_URL.sub(r"\1\2", record.getMessage()), None
        if record.exc_info and record.exc_info[1]:
            record.exc_text = _traceback(record.exc_info[1])
        prepared: logging.LogRecord = super().prepare(record)
        return prepared

    def enqueue(self, record: logging.LogRecord) -> None:
        try:
            if self._lost:
                message = f"the log lost {plural(self._lost, 'line')}, since nothing was reading it"
                notice = logging.LogRecord(log.name, logging.WARNING, "", 0, message, None, None)
                super().enqueue(self.prepare(notice))
                self._lost = 0
            super().enqueue(record)
        except queue.Full:
            self._lost += 1


class _NoRepeats(logging.Filter):
    """Drops repeats of what can come with every call: a traceback, a library's line, or one marked `ONCE`."""

    def __init__(self) -> None:
        super().__init__()
        self._seen: set[object] = set()
        self._quiet_until = 0.0

    def filter(self, record: logging.LogRecord) -> bool:
        if (kind := _kind(record)) is None:
            return True
        if record.created >= self._quiet_until:
            self._seen, self._quiet_until = set(), record.created + QUIET_SECONDS
        if kind in self._seen or len(self._seen) >= MAX_KINDS:
            return False
        self._seen.add(kind)
        return True


def _kind(record: logging.LogRecord) -> object:
    """What a line has in common with its repeats. None for one that is always news."""
    if record.exc_info:
        raised = [(frame.f_code, line) for frame, line in traceback.walk_tb(record.exc_info[2])][-1:]
        return record.pathname, record.lineno, record.exc_info[0], *raised
    if getattr(record, "once", False) or record.name == "py.warnings":
        return record.getMessage()
    return None if _is_ours(record) else (record.pathname, record.lineno)


def _traceback(error: BaseException) -> str:
    """A failed call that stands in it gets our own words."""
    text, seen = "".join(traceback.format_exception(error)).rstrip(), set()
    links: list[BaseException | None] = [error]
    failures = []
    while links:
        if (link := links.pop()) is None or id(link) in seen:
            continue
        seen.add(id(link))
        links += [link.__cause__, link.__context__]
        if isinstance(link, BaseExceptionGroup):
            links += link.exceptions
        if isinstance(link, CallError):
            failures.append(link)
    # The longest first, since one message may begin with another.
    for failure in sorted(failures, key=lambda each: -len(each.message)):
        name = type(failure).__name__
        lines = f"{name}: {failure.message}".rstrip().splitlines(keepends=True)
        theirs = _GROUP_MARGIN.join(map(re.escape, lines))
        text = re.sub(theirs, f"{name}: {failure.for_log}".replace("\\", r"\\"), text)
    return text


def _is_ours(record: logging.LogRecord) -> bool:
    return record.name.partition(".")[0] == "headstart"


def _finish(writer: logging.handlers.QueueListener) -> None:
    with suppress(queue.Full):  # nothing is reading, so waiting for the rest would never end
        writer.stop()


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "logger": record.name,
            "pid": record.process,
            "message": record.getMessage().encode(errors="replace").decode(),
            **getattr(record, "fields", {}),
        }
        if record.exc_text:
            line["traceback"] = record.exc_text.encode(errors="replace").decode()
        return msgspec.json.encode(line).decode()
