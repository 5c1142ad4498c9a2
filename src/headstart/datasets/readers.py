"""Reads the rows of a JSONL, JSON, CSV or TSV file, in constant memory but for a single JSON list.

The format comes from the file's suffix, or else from its first character. A table may use any common
separator and have title lines above its header. A line that cannot be read becomes a row with an error.
"""

import codecs
import csv
import functools
import io
import itertools
import logging
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, TypeAlias

import msgspec

from headstart.core.errors import TooLarge, UserError
from headstart.core.surrogates import forgiving
from headstart.datasets.row import Row, column_name, field_name

log = logging.getLogger(__name__)

JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
TABLE_SUFFIXES = (".csv", ".tsv", ".tab")
_SPREADSHEETS = (*TABLE_SUFFIXES, ".xlsx", ".xls", ".ods")
_HEAD_LINES = 50  # in which a table's header, or a JSON file's layout, is looked for
_MAX_CELL = 32 << 20
# The first is in no file. It wins where there is one column, whose commas are then text.
_SEPARATORS = "\x1f,\t;|"

Parse: TypeAlias = Callable[[bytes], object]  # reads JSON, and may raise `TooLarge`


class _Named(msgspec.Struct):
    custom_id: str | int | None = None


class _Header(NamedTuple):
    line: int
    separator: str
    written: list[str]
    names: list[str]


def _parse(text: bytes) -> object:
    return msgspec.json.decode(text.decode())


def read_rows(path: Path, expect: Collection[str], parse: Parse = _parse) -> Iterator[Row]:
    """Every row that is not empty. A table's header is the first line that names a column to `expect`."""
    with _explaining_errors(path), path.open("rb") as file:
        if _is_json(path, file.peek()):
            yield from _json_rows(path, file, parse)
        else:
            with io.TextIOWrapper(file, "utf-8-sig") as lines:
                yield from _table_rows(path, lines, expect)


def read_text(path: Path) -> str:
    with _explaining_errors(path):
        return path.read_text(encoding="utf-8-sig")


@contextmanager
def _explaining_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        spreadsheet = " (from a spreadsheet, as CSV UTF-8)" if path.suffix.lower() in _SPREADSHEETS else ""
        raise UserError(f"{path}: not UTF-8 text; save the file as UTF-8{spreadsheet}") from error


def _is_json(path: Path, beginning: bytes) -> bool:
    if (suffix := path.suffix.lower()) in JSON_SUFFIXES + TABLE_SUFFIXES:
        return suffix in JSON_SUFFIXES
    return beginning.removeprefix(codecs.BOM_UTF8).lstrip().startswith((b"{", b"["))


def _table_rows(path: Path, lines: Iterator[str], expect: Collection[str]) -> Iterator[Row]:
    csv.field_size_limit(_MAX_CELL)
    if not (header := _read_header(path, lines, expect)):
        return
    if twice := next((name for name in header.names if name and header.names.count(name) > 1), None):
        raise Row(path, header.line).fault(f"two columns are named {twice!r}; rename one")
    reader = csv.reader(lines, delimiter=header.separator, skipinitialspace=True, strict=True)
    while True:
        number = header.line + reader.line_num + 1
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            last = header.line + reader.line_num
            problem = f'a stray or unclosed " spoils lines {number} to {last} ({error})'
            yield from (Row(path, line, error=problem) for line in range(number, last + 1))
            continue
        if _repeats(header, cells):
            _say_skipped(path, f"line {number} is the header again")
        elif any(map(str.strip, cells)):
            yield _table_row(path, number, header, cells)


def _read_header(path: Path, lines: Iterator[str], expect: Collection[str]) -> _Header | None:
    """Consumes `lines` up to the header. None if they are all empty."""
    wanted, first, above = set(map(column_name, expect)), None, [0, 0]
    for number, line in enumerate(itertools.islice(lines, _HEAD_LINES), 1):
        splits = (_split_header(number, line, separator) for separator in _SEPARATORS)
        header = max(splits, key=lambda split: len(split.names))
        filled = sum(map(bool, header.written))
        # Under lines that are as full, it is a row that holds a column's name. One title line may be as full.
        is_row = above[-1] >= filled and (filled > 1 or above[-2] > 0)
        if wanted.intersection(header.names) and not is_row:
            if first:
                _say_skipped(path, f"what stands above the header on line {number} is taken for a title")
            return header
        if not first and any(header.names):
            first = header
        above.append(filled)
    if first:
        found = ", ".join(first.names)[:200]
        raise Row(path, first.line).fault(f"no column named {' or '.join(expect)}, only {found}")
    return None


def _table_row(path: Path, number: int, header: _Header, cells: list[str]) -> Row:
    columns = len(header.names)
    if any(map(str.strip, cells[columns:])):
        problem = f"{len(cells)} cells under {columns} columns; quote text that holds the separator"
        return Row(path, number, error=problem)
    pairs = itertools.zip_longest(header.names, cells, fillvalue="")
    fields = {
        name or field_name("", place): cell.strip()
        for place, (name, cell) in enumerate(pairs, 1)
        if name or cell.strip()
    }
    return Row(path, number, fields, separator=header.separator, headings=header.written)


def _split_header(number: int, line: str, separator: str) -> _Header:
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    return _Header(number, separator, [cell.strip() for cell in cells], list(map(column_name, cells)))


def _repeats(header: _Header, cells: list[str]) -> bool:
    """Whether these cells are the header again, as in files that were joined. One cell alone may be data."""
    pairs = itertools.zip_longest(cells, header.written, fillvalue="")
    return sum(map(bool, header.names)) > 1 and all(cell.strip("\ufeff ") == name for cell, name in pairs)


@functools.lru_cache(maxsize=256)  # a file may be read several times
def _say_skipped(path: Path, what: str) -> None:
    log.warning("%s: %s, and skipped", path, what)


def _json_rows(path: Path, file: Iterable[bytes], parse: Parse) -> Iterator[Row]:
    """One object a line, decoded one by one so that a bad line fails alone; or else one JSON list."""
    lines = (line.removeprefix(codecs.BOM_UTF8).strip() for read in file for line in read.splitlines())
    head = list(itertools.islice(lines, _HEAD_LINES))
    every_line = itertools.chain(head, lines)
    if _is_one_document(head):
        return _list_rows(path, b"\n".join(every_line), parse)
    return (_line_row(path, number, line, parse) for number, line in enumerate(every_line, 1) if line)


def _is_one_document(head: list[bytes]) -> bool:
    """Whether these opening lines are one JSON value, rather than JSONL with a bad first line."""
    first, *others = list(filter(None, head)) or [b""]
    whole_objects = sum(line.startswith(b"{") and line.endswith(b"}") for line in others)
    list_parts = sum(line.endswith((b",", b"]")) for line in others)
    return (first.startswith(b"[") or first == b"{") and list_parts >= whole_objects


def _list_rows(path: Path, document: bytes, parse: Parse) -> Iterator[Row]:
    try:
        items = msgspec.convert(forgiving(parse, document), list[object])
    except TooLarge as error:
        raise UserError(f"{path}: write one JSON object a line; as one list, {error.message}") from error
    except (msgspec.DecodeError, RecursionError) as error:
        raise UserError(f"{path}: write one JSON object a line, or one list of them ({error})") from error
    return (_json_row(path, number, item) for number, item in enumerate(items, 1))


def _line_row(path: Path, number: int, line: bytes, parse: Parse) -> Row:
    try:
        return _json_row(path, number, forgiving(parse, line))
    except TooLarge as error:
        named = _Named()
        with suppress(ValueError, RecursionError):  # then its number names it
            named = msgspec.json.decode(line, type=_Named)  # which builds none of the rest
        return Row(path, number, {"custom_id": named.custom_id}, error=error.message)
    except UnicodeDecodeError:
        return Row(path, number, error="not UTF-8 text; save the file as UTF-8")
    except (msgspec.DecodeError, RecursionError) as error:
        return Row(path, number, error=f"not one JSON object: {error}{_likely_cause(line)}")


def _likely_cause(line: bytes) -> str:
    if line.lstrip().startswith((b"#", b"//", b"```")):
        return "; remove comments and code fences"
    return "; JSON has null for NaN and Infinity" if re.search(rb"[:,\[] *-?(NaN|Infinity)", line) else ""


def _json_row(path: Path, number: int, value: object) -> Row:
    if isinstance(value, dict):
        fields = {field_name(key, place): item for place, (key, item) in enumerate(value.items(), 1)}
        return Row(path, number, fields, headings=value)
    if isinstance(value, str):
        return Row(path, number, {"prompt": value})
    return Row(path, number, error="not a JSON object")
