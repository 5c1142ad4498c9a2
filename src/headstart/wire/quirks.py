"""How a provider's dialect departs from the API that it claims. The catalogue holds the values."""

from typing import Literal

from msgspec import Struct


class Quirks(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    ask_for_usage: bool = True  # its Chat streams take `stream_options.include_usage`
    output_is_total_less_input: bool = False  # its output count leaves reasoning out
    always_stream: bool = False  # it notices a cancelled request only while streaming
    prefix_hint: Literal["breakpoints", "cache_key", "engine"] | None = None
