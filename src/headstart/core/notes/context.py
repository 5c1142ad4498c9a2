from msgspec import Struct


class ContextNote(Struct, omit_defaults=True):
    tokens_before: int = 0
    tokens_after: int = 0


class CapNote(Struct, omit_defaults=True):
    limit: int | None = (
        None  # the output limit that the route imposed; it cut the answer if `stop` is "length"
    )
