"""Finds a percentage written where a share belongs, as 20 or "20%" for 0.2."""

import re
from collections.abc import Iterator
from typing import Any, get_args

import msgspec

from headstart.config.schema import Config
from headstart.config.values import A_SHARE

# `max_extra_cost` may be above 1. But from here on it allows six times the bill, and is a usual percentage.
_LIKELY_PERCENT = 5
_NUMBER = re.compile(r"\s*(\d+(?:\.\d+)?)\s*(%?)\s*")


def share_meant(kind: Any, written: object) -> str | None:
    """What to write instead, if a setting that is a share was refused for holding a percentage."""
    if not (_is_share(kind) and (match := _NUMBER.fullmatch(str(written)))):
        return None
    number = float(match[1])
    percent = match[2] or number >= _LIKELY_PERCENT or not _fits(kind, number)
    return _instead(number) if percent and number and _fits(kind, number / 100) else None


def likely_percentages(config: Config) -> Iterator[tuple[str, str]]:
    """Settings that are valid, but far from what was likely meant: what each does, and the fix."""
    for name, route in config.routes.items():
        if route.budget and (share := route.budget.max_extra_cost) >= _LIKELY_PERCENT:
            setting = f"routes.{name}.budget.max_extra_cost = {share:g}"
            yield f"{setting} allows {share:,.0%} more spend", _instead(share)


def _instead(percent: float) -> str:
    return f"for {percent:g}%, write {percent / 100:g}"


def _is_share(kind: Any) -> bool:
    return kind == A_SHARE or any(map(_is_share, get_args(kind)))


def _fits(kind: Any, number: float) -> bool:
    try:
        msgspec.convert(number, kind)
    except msgspec.ValidationError:
        return False
    return True
