"""Easy requests go to a route's small targets, and the rest to its large ones."""

from headstart.routing.easy.lever import EasyOrHard

__all__ = ["EasyOrHard"]
