"""What every request passes through: who may ask, how many at once, and errors in the client's format."""

import base64
import logging

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from headstart.core.errors import CallError, Forbidden, InternalError, NotFound, Unauthorized
from headstart.gateway import Gateway
from headstart.server.in_flight import InFlight
from headstart.server.origins import check_host_and_origin, preflight
from headstart.server.replies import client_api, error_response

log = logging.getLogger(__name__)

CALLER = web.RequestKey("caller", str)  # the name of the gateway key; "" while there are no keys

_ASK_FOR_A_KEY = 'Basic realm="Headstart: any name, and a key as the password"'


def guard(gateway: Gateway, in_flight: InFlight, on_loopback: bool) -> Middleware:
    @web.middleware
    async def guarded(request: web.Request, handler: Handler) -> web.StreamResponse:
        settings = gateway.config.server
        try:
            check_host_and_origin(request, settings, on_loopback)
            if request.method == "OPTIONS" and "origin" in request.headers:
                return preflight(request)
            request[CALLER] = _caller(request, gateway, on_loopback)
            return await in_flight.serve(handler, request, settings.max_calls)
        except CallError as error:
            return _refusal(request, error)
        except (web.HTTPNotFound, web.HTTPMethodNotAllowed) as error:
            missing = NotFound(f"{request.method} {request.path} is not served here")
            missing.status = error.status
            return _refusal(request, missing)
        except (web.HTTPException, ConnectionError):
            raise
        except Exception:
            log.exception("%s %s failed", request.method, request.path)
            return _refusal(request, InternalError())

    return guarded


def _refusal(http: web.Request, error: CallError) -> web.Response:
    if http.writer.output_size and http.transport:
        log.warning("%s %s was cut short: %s", http.method, http.path, error.message)
        http.transport.abort()  # or the error would pass for the rest of a download
    response = error_response(client_api(http), error)
    if http.content.exception():  # a broken body: aiohttp would try to read the rest, and fail again
        http.content.feed_eof()
        response.force_close()
    if isinstance(error, Unauthorized) and not http.path.startswith("/v1/"):
        response.headers["www-authenticate"] = _ASK_FOR_A_KEY
    return response


def _caller(http: web.Request, gateway: Gateway, on_loopback: bool) -> str:
    if (on_loopback and not gateway.keys.required) or http.path == "/health":
        return ""
    key = gateway.keys.find(_authorization(http)) or gateway.keys.find(http.headers.get("x-api-key", ""))
    if key is None:
        raise Unauthorized(
            "send a valid gateway key as a Bearer token or in x-api-key (`headstart keys create`)"
        )
    if not key.admin and not http.path.startswith("/v1/"):
        raise Forbidden("this needs an admin key (`headstart keys create NAME --admin`)")
    return key.name


def _authorization(http: web.Request) -> str:
    """A bearer token, or the password with which a browser asks for the dashboard."""
    scheme, _, value = http.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "basic":
        return value.strip()
    try:
        return base64.b64decode(value).decode().partition(":")[2].strip()
    except ValueError:
        raise Unauthorized("the authorization header is not valid Basic authentication") from None
