from typing import Annotated, Literal, TypeAlias

from msgspec import Meta

from headstart.config.values import Count, Duration, Table

Preset: TypeAlias = Literal["chat", "autocomplete", "agent", "batch"]

_PRESETS: dict[Preset, dict[str, float]] = {
    "chat": {"ttft_p95": Duration(1), "tps_p50": 15.0, "total_p95": Duration(10), "total_up_to_tokens": 500},
    "autocomplete": {"ttft_p95": Duration(0.3), "total_p95": Duration(1), "total_up_to_tokens": 100},
    "agent": {
        "ttft_p95": Duration(4),
        "tps_p50": 30.0,
        "total_p95": Duration(60),
        "total_up_to_tokens": 2000,
    },
    "batch": {"total_p95": Duration(300)},
}


class Budget(Table):
    """Independent objectives. A missed one alerts; it never fails a call."""

    preset: Preset | None = None  # fills in whichever of its keys are not written
    ttft_p50: Duration | None = None
    ttft_p95: Duration | None = None
    ttft_p99: Duration | None = None
    total_p50: Duration | None = None
    total_p95: Duration | None = None
    total_p99: Duration | None = None
    tps_p50: Annotated[float, Meta(gt=0)] | None = None
    total_up_to_tokens: Count | None = None  # longer answers do not count against the total-time objectives

    @classmethod
    def expand(cls, written: object) -> dict[str, object]:
        """`budget = "chat"` is short for `budget = { preset = "chat" }`."""
        return {"preset": written}

    def __post_init__(self) -> None:
        for key, value in _PRESETS[self.preset].items() if self.preset else ():
            if getattr(self, key) is None:
                setattr(self, key, value)
