"""A running gateway without its HTTP edge. Commands that make calls use one in process."""

from headstart.gateway.gateway import Gateway, Seat

__all__ = ["Gateway", "Seat"]
