"""The counts and times that Chat providers report."""

from typing import Any

from headstart.core.events import Usage
from headstart.core.notes.engine import EngineTimings
from headstart.core.types import JsonObject
from headstart.wire.documents import count, field
from headstart.wire.quirks import Quirks


def usage(reported: JsonObject, quirks: Quirks) -> Usage:
    prompt, output = count(reported, "prompt_tokens"), count(reported, "completion_tokens")
    total = count(reported, "total_tokens") if quirks.output_is_total_less_input else 0
    left_out = max(total - prompt - output, 0)
    cached = count(reported, "prompt_tokens_details", "cached_tokens")
    return Usage(
        input_tokens=prompt,
        cached_tokens=cached or count(reported, "prompt_cache_hit_tokens"),
        cache_write_tokens=count(reported, "prompt_tokens_details", "cache_write_tokens"),
        output_tokens=output + left_out,
        reasoning_tokens=count(reported, "completion_tokens_details", "reasoning_tokens") or left_out,
    )


def timings(reported: Any) -> EngineTimings:
    """From llama.cpp's `timings`."""

    def milliseconds(key: str) -> float | None:
        value = field(reported, key)
        return float(value) if isinstance(value, int | float) and 0 <= value < 2**53 else None

    def tokens(key: str) -> int | None:
        return count(reported, key) if isinstance(field(reported, key), int) else None

    return EngineTimings(
        prefill_ms=milliseconds("prompt_ms"),
        prefill_tokens=tokens("prompt_n"),
        cached_tokens=tokens("cache_n"),
        decode_ms=milliseconds("predicted_ms"),
        draft_tokens=tokens("draft_n"),
        draft_accepted=tokens("draft_n_accepted"),
    )
