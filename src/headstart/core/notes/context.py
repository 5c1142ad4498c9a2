from typing import Literal, TypeAlias

from msgspec import Struct

Spared: TypeAlias = Literal["tools", "schema", "reasoning"]


class ContextNote(Struct, omit_defaults=True):
    tokens_before: int = 0
    tokens_after: int = 0
    dropped_messages: int = 0
    compressed_messages: int = 0
    summary: Literal["used", "pending"] | None = None  # of the dropped messages


class CapNote(Struct, omit_defaults=True):
    # Set only where the route's limit was the one in force: it cut the answer if `stop` is "length".
    limit: int | None = None
    spared: Spared | None = None  # why the cap was not applied
    brevity: bool = False
    reasoning_effort: str | None = None  # the route's default, where it was applied
