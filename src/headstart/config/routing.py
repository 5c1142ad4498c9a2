from typing import Literal, Self, TypeAlias

from headstart.config.values import Duration, Share, Table

Pick: TypeAlias = Literal["fastest", "in-order", "cheapest"]


class HeadStart:
    """A fixed delay in `seconds`, or None for "auto"."""

    def __init__(self, seconds: float | None) -> None:
        self.seconds = seconds

    def __repr__(self) -> str:
        return f"HeadStart({self.seconds})"

    @classmethod
    def parse(cls, value: object) -> Self:
        try:
            return cls(None if value == "auto" else Duration.parse(value))
        except ValueError:
            raise ValueError(f'write "auto" or a duration such as "300ms", not {value!r}') from None


class Race(Table):
    head_start: HeadStart = HeadStart(None)
    max_extra: Share | None = None


class Timeouts(Table):
    first_token: Duration | None = None  # these two are off by default: models think
    stall: Duration | None = None
    total: Duration = Duration(600)

    def __post_init__(self) -> None:
        if Duration(0) in (self.first_token, self.stall, self.total):
            raise ValueError("a timeout of zero would fail every call: write a longer one, or remove the key")
