"""Binds one listening socket for each worker, and raises the limit on open files."""

import resource
import socket
import sys

from headstart.core.errors import UserError

_WHERE_UNLIMITED = 10240  # macOS says that there is no limit, and refuses more than this


def bind(host: str, port: int, count: int = 1) -> list[socket.socket]:
    """Port 0 takes any free one."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        alone = socket.create_server((host, port), family=family)
        if count == 1 or sys.platform != "linux":  # only Linux spreads connections over sockets on one port
            return [alone, *(alone.dup() for _ in range(count - 1))]
        # Bound alone first, because SO_REUSEPORT would silently share the port with another gateway.
        with alone:
            address = alone.getsockname()
        return [socket.create_server(address, family=family, reuse_port=True) for _ in range(count)]
    except (OSError, OverflowError) as error:
        cause = str(error).partition(" (while attempting")[0]
        raise UserError(f"cannot listen on {host}:{port} ({cause}); choose another port or host") from error


def allow_many_sockets() -> None:
    """Each call holds one or two, and the usual soft limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _WHERE_UNLIMITED if hard == resource.RLIM_INFINITY else hard
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
