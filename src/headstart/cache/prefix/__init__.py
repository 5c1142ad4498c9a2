"""Notice prefixes that repeat, and make the provider cache them."""

from headstart.cache.prefix.hints import PrefixHints
from headstart.cache.prefix.watch import PrefixWatch

__all__ = ["PrefixHints", "PrefixWatch"]
