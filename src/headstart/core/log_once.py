"""Marks a log line that may come with every call, so that the gateway's log does not repeat it."""

from types import MappingProxyType

ONCE = MappingProxyType({"once": True})  # give it as `extra`
