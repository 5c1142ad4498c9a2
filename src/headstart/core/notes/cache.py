from typing import Literal, TypeAlias

from msgspec import Struct

Layer: TypeAlias = Literal["", "exact", "join", "similar", "precomputed"]


class CacheNote(Struct, omit_defaults=True):
    layer: Layer = ""  # the one that answered, if any
    saved_ms: float = 0.0  # what the first answer took, less what this call did
    saved_usd: float = 0.0  # what the first answer cost, less any attempt of this call's
    entry: str | None = None  # the key by which the answer can be purged
    source: str | None = None  # the call that first got the answer
    audited: bool = False  # a similar answer was held back, to check it against this fresh one


class PrefixNote(Struct, omit_defaults=True):
    marked: bool = False  # the provider was asked to cache a prefix
    saved_ms: float = 0.0  # an estimate: cached tokens at the target's measured rate of reading a prompt
    saved_usd: float = 0.0  # cheaper reads less dearer writes, so it can be negative
    break_in: str | None = None  # where an otherwise repeating prefix changes: "messages[0].content"
    break_at: int | None = None  # the character there
    break_tokens: int = 0  # what would be cached but for that change
