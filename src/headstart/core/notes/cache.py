from msgspec import Struct


class CacheNote(Struct, omit_defaults=True):
    layer: str = ""  # which layer answered: exact, join, similar or precomputed
    saved_ms: float = 0.0
    saved_usd: float = 0.0


class PrefixNote(Struct, omit_defaults=True):
    marked: bool = False  # the provider was asked to cache a prefix
    break_at: int | None = None  # the character at which an otherwise repeating prefix changes
    break_tokens: int = 0  # what would be cached but for that change
