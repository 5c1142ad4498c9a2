from msgspec import Struct


class EngineTimings(Struct, omit_defaults=True, gc=False):
    """What a self-hosted engine says of its own work."""

    prefill_ms: float | None = None
    prefill_tokens: int | None = None
    cached_tokens: int | None = None
    decode_ms: float | None = None
    draft_tokens: int | None = None
    draft_accepted: int | None = None
