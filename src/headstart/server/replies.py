"""Response headers, and errors in the client's own format."""

import math
from collections.abc import Iterable
from urllib.parse import quote

from aiohttp import web

from headstart.core.errors import CallError, OverSpent, Refused
from headstart.core.request import Call
from headstart.core.types import Api, Header
from headstart.gateway.recording import phases
from headstart.wire.errors import error_body


def client_api(request: web.Request) -> Api:
    if request.path.startswith("/v1/messages") or "anthropic-version" in request.headers:
        return "messages"
    return "responses" if request.path.startswith("/v1/responses") else "chat"


def call_headers(call: Call, upstream: Iterable[Header] = ()) -> list[Header]:
    record = call.record
    spans = record.phases if record.total_ms else phases(record, call.elapsed_ms())
    timing = ", ".join([f"{name};dur={ms:.2f}" for name, ms in spans.items()])
    headers = [*upstream, *call.reply_headers, ("x-headstart-call", record.id)]
    headers += [("x-headstart-cache", record.cache), ("server-timing", timing)]
    if target := record.target:
        headers.append(("x-headstart-target", target if target.isascii() else quote(target)))
    return headers


def error_response(api: Api, error: CallError, call: Call | None = None) -> web.Response:
    upstream = error.headers if isinstance(error, Refused) else ()
    response = web.Response(
        status=error.status,
        body=error_body(api, error),
        content_type="application/json",
        headers=call_headers(call, upstream) if call else list(upstream),
    )
    if error.retry_after is not None:
        response.headers.setdefault("retry-after", str(math.ceil(error.retry_after)))
    if isinstance(error, OverSpent) or (call and len(call.record.attempts) > 1):
        response.headers["x-should-retry"] = "false"  # useless, or it would multiply our own attempts
    return response
