"""One row of a user's data file, with lenient column names and errors that name the file and the line."""

import contextlib
import math
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from headstart.core.errors import UserError
from headstart.core.types import JsonObject

_DECIMALS_OR_THOUSANDS = re.compile(r"(-?[1-9]\d{0,2})[.,](\d{3})")


def column_name(written: str) -> str:
    """Normalize a column's name: `Custom ID`, `custom-id` and `customId` are all `custom_id`."""
    return "_".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", written))).casefold()


def field_name(written: str, place: int) -> str:
    """A column with no letter or digit in its heading, such as `#`, is known by its place."""
    return column_name(written) or f"#{place}"


@dataclass(frozen=True, slots=True)
class Row:
    """A row's values, looked up by any of several column names."""

    file: Path
    line: int
    fields: JsonObject = field(default_factory=dict)  # by `field_name`; a table's values are strings
    error: str | None = None  # why this line could not be read; the lines after it still are
    separator: str | None = None  # of its table
    headings: Collection[str] = ()  # the columns' names as they were written

    def fault(self, problem: str) -> UserError:
        return UserError(f"{self.file}, line {self.line}: {problem}")

    def get(self, *names: str) -> Any:
        """The value of the first of these columns that is filled, or None. Raises this line's error."""
        if self.error:
            raise self.fault(self.error)
        values = (self.fields.get(column_name(name)) for name in names)
        return next((v for v in values if v is not None and (not isinstance(v, str) or v.strip())), None)

    def require(self, *names: str) -> Any:
        if (value := self.get(*names)) is None:
            if empty := next((name for name in names if column_name(name) in self.fields), None):
                raise self.fault(f"{empty} is empty")
            raise self.fault(f"no column named {' or '.join(names)}, only {', '.join(self.fields)[:200]}")
        return value

    def json(self, name: str) -> Any:
        """The value of a column of lists or objects, which a table's cell holds as JSON text."""
        value = self.get(name)
        try:
            return msgspec.json.decode(value) if isinstance(value, str) else value
        except (msgspec.DecodeError, RecursionError) as error:
            raise self.fault(f"{name} is not JSON: {error}") from error

    def number(self, *names: str) -> float:
        value = self.require(*names)
        self.refuse_ambiguous_number(names[0], str(value))
        with contextlib.suppress(ValueError):
            if math.isfinite(number := float(str(value))):
                return number
        raise self.fault(f"{names[0]} is {value!r}; write a plain number, such as 1234.5")

    def refuse_ambiguous_number(self, name: str, value: str) -> None:
        """Spreadsheets save with semicolons in countries where the point and the comma trade places."""
        if self.separator == ";" and (match := _DECIMALS_OR_THOUSANDS.fullmatch(value)):
            whole, fraction = "".join(match.groups()), ".".join(match.groups())
            raise self.fault(f"{name} is {value!r}, which reads two ways; write {whole} or {fraction}0")
