"""A running gateway without its HTTP edge. Commands that make calls use one in process."""

from headstart.gateway.gates import Seat
from headstart.gateway.gateway import Gateway

__all__ = ["Gateway", "Seat"]
