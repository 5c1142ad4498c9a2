"""Who may talk to the gateway: hosts, browser origins and keys."""

import base64
import ipaddress
import logging
from functools import lru_cache

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from headstart.config.server import ServerConfig
from headstart.core.errors import CallError, Forbidden, NotFound, Unauthorized
from headstart.gateway import Gateway
from headstart.server.in_flight import InFlight
from headstart.server.replies import client_api, error_response

log = logging.getLogger(__name__)

CALLER = web.RequestKey("caller", str)  # the name of the gateway key; "" while there are no keys
_ASK_FOR_A_KEY = 'Basic realm="Headstart: any name, and a key as the password"'


def guard(gateway: Gateway, in_flight: InFlight, on_loopback: bool) -> Middleware:
    @web.middleware
    async def guarded(request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            _check_host_and_origin(request, gateway.config.server, on_loopback)
            if request.method == "OPTIONS" and "origin" in request.headers:
                return _preflight(request)
            request[CALLER] = _caller(request, gateway, on_loopback)
            if request.method == "POST":
                return await in_flight.serve(handler, request, gateway.config.server.max_calls)
            return await handler(request)
        except CallError as error:
            response = error_response(client_api(request), error)
            if isinstance(error, Unauthorized) and not request.path.startswith("/v1/"):
                response.headers["www-authenticate"] = _ASK_FOR_A_KEY
            return response
        except (web.HTTPNotFound, web.HTTPMethodNotAllowed) as error:
            missing = NotFound(f"{request.method} {request.path} is not served here")
            missing.status = error.status
            return error_response(client_api(request), missing)
        except (web.HTTPException, ConnectionError):
            raise
        except Exception:
            log.exception("%s %s failed", request.method, request.path)
            return error_response(client_api(request), CallError("the gateway failed; its log has the cause"))

    return guarded


def allow_origin(request: web.Request, response: web.StreamResponse, settings: ServerConfig) -> None:
    if (origin := request.headers.get("origin")) in settings.allowed_origins:
        response.headers["access-control-allow-origin"] = origin
        response.headers["access-control-expose-headers"] = "*"
        response.headers["timing-allow-origin"] = origin
        response.headers["vary"] = "origin"


@lru_cache(maxsize=64)
def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _check_host_and_origin(request: web.Request, settings: ServerConfig, on_loopback: bool) -> None:
    # A page can point its own name at 127.0.0.1. Beyond loopback, keys are what keeps it out.
    authority = request.headers.get("host", "localhost").lower()
    host = authority[1:].partition("]")[0] if authority.startswith("[") else authority.partition(":")[0]
    checked = on_loopback or (settings.allowed_hosts and request.path != "/health")  # probes use an address
    if checked and not is_loopback(host) and host not in settings.allowed_hosts:
        raise Forbidden(f"the host {host!r} is not allowed; add it to server.allowed_hosts")
    origin = request.headers.get("origin")
    if (
        origin is not None
        and origin.partition("://")[2] != authority
        and origin not in settings.allowed_origins
    ):
        raise Forbidden(f"the origin {origin!r} is not allowed; add it to server.allowed_origins")


def _preflight(request: web.Request) -> web.Response:
    headers = {
        "access-control-allow-methods": "GET, POST, DELETE",
        "access-control-allow-headers": request.headers.get("access-control-request-headers", ""),
        "access-control-max-age": "600",
    }
    return web.Response(status=204, headers=headers)


def _caller(request: web.Request, gateway: Gateway, on_loopback: bool) -> str:
    if (on_loopback and not gateway.keys.required) or request.path == "/health":
        return ""
    key = next(filter(None, map(gateway.keys.find, _offered_keys(request))), None)
    if key is None:
        raise Unauthorized(
            "send a valid gateway key as a Bearer token or in x-api-key (`headstart keys create`)"
        )
    if not key.admin and not request.path.startswith("/v1/"):
        raise Forbidden("this needs an admin key (`headstart keys create NAME --admin`)")
    return key.name


def _offered_keys(request: web.Request) -> list[str]:
    scheme, _, value = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "basic":  # how a browser asks for the dashboard
        try:
            value = base64.b64decode(value).decode().partition(":")[2]
        except ValueError:
            raise Unauthorized("the authorization header is not valid Basic authentication") from None
    return [value.strip(), request.headers.get("x-api-key", "")]
