"""What a lever's replay comes to."""

import math
from collections.abc import Sequence

from msgspec import Struct

from headstart.insight.advice.traffic import Metric, Waits


class Change(Struct, frozen=True, kw_only=True):
    lever: str  # the route's key
    value: str  # as TOML
    waits: Waits
    why: str
    cost: str  # what it costs, in money or otherwise
    dollars: Sequence[float | None]  # more for each call that it touches; None without a price
    estimated: bool = False  # it rests on an assumption, which `why` states
    metric: Metric | None = None  # by default, what the route's clients wait for


def round_up(value: float) -> int:
    """To two significant digits, as a person would write it."""
    step = 10 ** max(0, int(math.log10(max(value, 1))) - 1)
    return int(math.ceil(value / step) * step)
