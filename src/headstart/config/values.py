"""Durations, sizes and the other kinds of value in the configuration, and the base class of its tables."""

import re
from collections.abc import Mapping
from typing import Annotated, Self, TypeAlias
from urllib.parse import urlsplit

from msgspec import Meta, Struct

A_SHARE = Meta(description="A share: write 0.2 for 20%.")  # editors show it, and errors go by it

Count: TypeAlias = Annotated[int, Meta(ge=1)]
Share: TypeAlias = Annotated[float, Meta(ge=0, le=1), A_SHARE]
Url: TypeAlias = Annotated[str, Meta(pattern=r"^https?://([\w.-]+|\[[0-9a-fA-F:]+\])(:\d{1,5})?([/?]\S*)?$")]

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_BYTES = {"b": 1, "kb": 1 << 10, "mb": 1 << 20, "gb": 1 << 30}
_QUANTITY = re.compile(r"\s*(\d+(?:\.\d+)?)\s*([a-z]+)\s*")
_VARIABLE = re.compile(r"\$(\$)\{|\$\{(\w+)(?::-((?:(?!\$\{)[^}])*))?\}")  # or its escape


class Table(Struct, kw_only=True, forbid_unknown_fields=True):
    """A TOML table. Its `__post_init__` checks keys against each other; a `ValueError` gives the fix."""


class Duration(float):
    """Seconds, written with a unit."""

    @classmethod
    def parse(cls, value: object) -> Self:
        return cls(
            _quantity(value, _SECONDS, 'a duration with its unit, such as "500ms", "2s", "10m", "1h" or "7d"')
        )


class Size(int):
    """Bytes, written with a unit."""

    @classmethod
    def parse(cls, value: object) -> Self:
        return cls(_quantity(value, _BYTES, 'a size with its unit, such as "512KB" or "32MB"'))


class UnsetVariable(ValueError):
    """A `${NAME}` has no value and no default."""


def expand_variables(text: str, environ: Mapping[str, str]) -> str:
    """Fill in `${NAME}` and `${NAME:-default}` as a shell would. `$${NAME}` is the text `${NAME}`."""

    def value(match: re.Match[str]) -> str:
        escaped, name, default = match.groups()
        if escaped:
            return match[0][1:]
        if found := environ.get(name, "").strip() or default:
            return found
        if default is None:
            raise UnsetVariable(f"{name} is not set in the environment; set it")
        return ""

    return _VARIABLE.sub(value, text)


def unset_variables(text: str, environ: Mapping[str, str]) -> list[str]:
    """The names for which `expand_variables` would fail."""
    needed = [match[2] for match in _VARIABLE.finditer(text) if not match[1] and match[3] is None]
    return [name for name in needed if not environ.get(name, "").strip()]


def is_left_out(written: object, environ: Mapping[str, str]) -> bool:
    """Whether this is `${NAME:-}`, and NAME is not set."""
    match = _VARIABLE.fullmatch(written) if isinstance(written, str) else None
    return bool(match and match[3] == "" and not environ.get(match[2], "").strip())


def has_malformed_variable(text: str) -> bool:
    """Such as a shell's `${NAME-default}` or `${NAME:?}`, which would pass for plain text."""
    return "${" in _VARIABLE.sub(" ", text)


def check_address(url: str) -> None:
    """Raises `ValueError` for a URL that nothing could connect to."""
    try:
        parts = urlsplit(url)
        (parts.hostname or "").encode("idna")
    except ValueError:
        raise ValueError("its host is not a valid name or address") from None
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError("write a whole URL, such as http://127.0.0.1:8000")
    try:
        port = parts.port
    except ValueError:
        port = 0
    if port == 0:
        raise ValueError("its port must be from 1 to 65535")


def _quantity(value: object, units: dict[str, float] | dict[str, int], wanted: str) -> float:
    match = _QUANTITY.fullmatch(value.lower()) if isinstance(value, str) else None
    if match is None or match[2] not in units:
        raise ValueError(f"write {wanted}, not {value!r}")
    return float(match[1]) * units[match[2]]
