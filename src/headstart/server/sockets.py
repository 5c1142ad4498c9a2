"""Binding the address: one socket for each worker."""

import socket

from headstart.core.errors import UserError


def bind(host: str, port: int, count: int = 1) -> list[socket.socket]:
    """Port 0 takes any free one."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        alone = socket.create_server((host, port), family=family)
        if count == 1:
            return [alone]
        # Bound alone first, because SO_REUSEPORT would silently share the port with another gateway.
        with alone:
            address = alone.getsockname()
        return [socket.create_server(address, family=family, reuse_port=True) for _ in range(count)]
    except (OSError, OverflowError) as error:
        raise UserError(
            f"cannot listen on {host}:{port} ({error}); choose another --host or --port"
        ) from error


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
