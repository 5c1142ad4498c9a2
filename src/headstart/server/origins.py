"""Keeping web pages out, unless they are listed: the `Host` and `Origin` checks, and CORS."""

import ipaddress
from functools import lru_cache

from aiohttp import web

from headstart.config.server import ServerConfig
from headstart.core.errors import Forbidden


@lru_cache(maxsize=64)
def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def check_host_and_origin(http: web.Request, settings: ServerConfig, on_loopback: bool) -> None:
    # A page can point its own name at 127.0.0.1. Beyond loopback, keys are what keeps it out.
    authority = http.headers.get("host", "localhost").lower()
    host = authority[1:].partition("]")[0] if authority.startswith("[") else authority.partition(":")[0]
    checked = on_loopback or (settings.allowed_hosts and http.path != "/health")  # probes use an address
    if checked and not is_loopback(host) and host not in settings.allowed_hosts:
        raise Forbidden(f"the host {host!r} is not allowed; add it to server.allowed_hosts")

    origin = http.headers.get("origin")
    foreign = origin is not None and origin.partition("://")[2] != authority
    if foreign and origin not in settings.allowed_origins:
        raise Forbidden(f"the origin {origin!r} is not allowed; add it to server.allowed_origins")


def preflight(http: web.Request) -> web.Response:
    headers = {
        "access-control-allow-methods": "GET, POST, DELETE",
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
