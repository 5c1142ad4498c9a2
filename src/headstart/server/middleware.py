"""The checks on every request: host and origin, CORS, the gateway key, and the bound on calls in flight.

Any error is turned into a response in the client's own API format.
"""

import base64
import logging

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from headstart.access.keys import Key
from headstart.config.server import ServerConfig, is_loopback
from headstart.core.errors import CallError, Forbidden, InternalError, NotFound, Unauthorized, Unavailable
from headstart.core.request import Call
from headstart.gateway import Gateway
from headstart.server.admin import page, signin
from headstart.server.api.paths import is_client_path, is_misdirected
from headstart.server.http import client_api, error_response
from headstart.server.process.drain import InFlight

log = logging.getLogger(__name__)

CALLER = web.RequestKey("caller", str)  # the name of the gateway key; "" while there are no keys
REFUSED_CALL = web.RequestKey("refused_call", Call)  # one that was recorded, though it reached no route

_PROBES = ("/health", "/ready")
_ASK_FOR_A_KEY = 'Basic realm="Headstart: any name, and a key as the password"'
_CHECK_THE_BASE_URL = (
    "; check the base URL. It is the gateway's address and /v1, to which a client adds a path such as "
    "/chat/completions. Azure's clients take the address alone"
)


def guard(gateway: Gateway, in_flight: InFlight, on_loopback: bool) -> Middleware:
    @web.middleware
    async def guarded(request: web.Request, handler: Handler) -> web.StreamResponse:
        settings = gateway.config.server
        try:
            _check_host_and_origin(request, settings, on_loopback)
            if request.method == "OPTIONS" and "origin" in request.headers:
                return _preflight(request)
            request[CALLER] = await _caller(request, gateway, on_loopback)
            return await in_flight.serve(handler, request, settings.max_calls)
        except CallError as error:
            return _error_reply(request, error)
        except (web.HTTPNotFound, web.HTTPMethodNotAllowed) as error:
            advice = _CHECK_THE_BASE_URL if is_misdirected(request) else ""
            missing = NotFound(f"{request.method} {request.path} is not served here{advice}")
            missing.status = error.status
            return _error_reply(request, missing)
        except Exception as error:
            if isinstance(error, web.HTTPException) or _client_left(request, error):
                raise
            log.exception("%s %s failed", request.method, request.path)
            return _error_reply(request, InternalError())

    return guarded


def _client_left(http: web.Request, error: Exception) -> bool:
    return isinstance(error, ConnectionError) and (http.transport is None or http.transport.is_closing())


def _error_reply(http: web.Request, error: CallError) -> web.StreamResponse:
    if isinstance(error, Unauthorized | signin.NotAnAdmin | Unavailable) and page.is_asked_for(http):
        return page.with_status(error.status)
    if http.writer.output_size and http.transport:
        log.warning("%s %s was cut short: %s", http.method, http.path, error.message)
        http.transport.abort()  # or the error would pass for the rest of a download
    response = error_response(client_api(http), error, http.get(REFUSED_CALL))
    if http.content.exception():  # a broken body: aiohttp would try to read the rest, and fail again
        http.content.feed_eof()
        response.force_close()
    if isinstance(error, Unauthorized) and not is_client_path(http.path) and not page.sent(http):
        response.headers["www-authenticate"] = _ASK_FOR_A_KEY
    return response


async def _caller(http: web.Request, gateway: Gateway, on_loopback: bool) -> str:
    if not gateway.keys.known and http.path != "/health" and not http.path.startswith(page.FILES_PATH):
        raise Unavailable("the gateway has yet to read its keys from the database", retry_after=1)
    if (on_loopback and not gateway.keys.required) or http.path in _PROBES:
        return ""
    key = presented_key(http, gateway)
    if not (is_client_path(http.path) or is_misdirected(http)):
        return await signin.operator(http, gateway, key)
    return signin.valid(key).name


def presented_key(http: web.Request, gateway: Gateway) -> Key | None:
    """A revoked or expired one only if the request has no other."""
    keys, first, second = (
        gateway.keys,
        _authorization(http),
        http.headers.get("x-api-key") or http.headers.get("api-key", ""),
    )
    return keys.find(first) or keys.find(second) or keys.issued(first) or keys.issued(second)


def _authorization(http: web.Request) -> str:
    """A bearer token, or the password with which a browser asks for the dashboard."""
    scheme, _, value = http.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "basic":
        return value.strip()
    try:
        return base64.b64decode(value).decode().partition(":")[2].strip()
    except ValueError:
        raise Unauthorized("the authorization header is not valid Basic authentication") from None


def _check_host_and_origin(http: web.Request, settings: ServerConfig, on_loopback: bool) -> None:
    # A page can point its own name at 127.0.0.1. Beyond loopback, keys are what keeps it out.
    authority = http.headers.get("host", "localhost").lower()
    host = authority[1:].partition("]")[0] if authority.startswith("[") else authority.partition(":")[0]
    checked = on_loopback or (settings.allowed_hosts and http.path not in _PROBES)  # probes use an address
    if checked and not is_loopback(host) and host not in settings.allowed_hosts:
        raise Forbidden(f"the host {host!r} is not allowed; add it to server.allowed_hosts")

    origin = http.headers.get("origin")
    foreign = origin is not None and origin.partition("://")[2] != authority
    if foreign and origin not in settings.allowed_origins:
        raise Forbidden(f"the origin {origin!r} is not allowed; add it to server.allowed_origins")


def _preflight(http: web.Request) -> web.Response:
    headers = {
        "access-control-allow-methods": "GET, POST, PATCH, DELETE",
        "access-control-allow-headers": http.headers.get("access-control-request-headers", ""),
        "access-control-max-age": "600",
    }
    return web.Response(status=204, headers=headers)


def allow_origin(http: web.Request, response: web.StreamResponse, settings: ServerConfig) -> None:
    if (origin := http.headers.get("origin")) in settings.allowed_origins:
        response.headers["access-control-allow-origin"] = origin
        response.headers["access-control-expose-headers"] = "*"
        response.headers["timing-allow-origin"] = origin
        response.headers["vary"] = "origin"
