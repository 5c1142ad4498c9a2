"""Users' files of rows, as people really save them: JSONL, CSV or TSV, read in flat memory."""

import csv
import itertools
import math
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from headstart.core.errors import UserError
from headstart.core.types import JsonObject

PROMPT_COLUMNS = ("prompt", "messages", "question", "query", "input", "text", "content", "turns")

_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_TABLE_SUFFIXES = (".csv", ".tsv", ".tab")
_NO_SEPARATOR = "\x1f"  # for a lone column, whose commas are text
_HEAD_LINES = 50  # in which the header is looked for
_MAX_CELL = 32 << 20
_NAME = re.compile(r"\s*#?\s*[^\W\d][\w .()\[\]/#%$-]{0,40}(?<!\.)\s*")
_POINT_OR_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")
_NOT_UTF8 = "not UTF-8 text; save the file as UTF-8 (from a spreadsheet, as CSV UTF-8)"


def column_name(written: str) -> str:
    """`Custom ID`, `custom-id` and `customId` are all `custom_id`."""
    return "_".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", written))).casefold()


@dataclass(frozen=True, slots=True)
class Row:
    file: Path
    line: int
    fields: JsonObject = field(default_factory=dict)  # by `column_name`; a table's values are strings
    error: str | None = None  # why this line could not be read; the lines after it still are
    separator: str | None = None  # of its table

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

    def number(self, *names: str) -> float:
        value = self.require(*names)
        # Spreadsheets save with semicolons where a point marks thousands.
        if self.separator == ";" and _POINT_OR_THOUSANDS.fullmatch(value):
            whole = value.replace(".", "")
            raise self.fault(f"{names[0]} is {value!r}, which reads two ways; write {whole} or {value}0")
        try:
            if math.isfinite(number := float(str(value))):
                return number
        except ValueError:
            pass
        raise self.fault(f"{names[0]} is {value!r}; write a plain number, such as 1234.5")


def read_rows(path: Path, expect: Collection[str] = ()) -> Iterator[Row]:
    """Every row that is not empty. Naming columns to `expect` helps to tell a header from a title."""
    lines = _lines(path)
    head = list(itertools.islice(lines, _HEAD_LINES))
    first, *others = [line.strip() for line in head if line.strip()] or [""]
    suffix, lines = path.suffix.lower(), itertools.chain(head, lines)
    json_lines = suffix in _JSON_SUFFIXES and _one_object_each(others)  # then a bad first line fails alone
    if _NOT_TEXT.search(first) and not json_lines:
        raise UserError(f"{path}: {_NOT_UTF8}")
    if suffix in _JSON_SUFFIXES and (first.startswith("[") or first == "{") and not json_lines:
        yield from _json_document(path, "".join(lines))
    elif suffix in _JSON_SUFFIXES or (suffix not in _TABLE_SUFFIXES and first.startswith("{")):
        yield from (_json_line(path, number, line) for number, line in enumerate(lines, 1) if line.strip())
    elif first:
        csv.field_size_limit(_MAX_CELL)
        yield from _table(path, lines, *_find_header(head, {column_name(name) for name in expect}))


def read_conversations(path: Path) -> list[list[JsonObject]]:
    """Chat messages from each row's `messages`, or its `prompt` and `system`; in plain text, each line."""
    if path.suffix.lower() in _JSON_SUFFIXES + _TABLE_SUFFIXES:
        rows = read_rows(path, PROMPT_COLUMNS)
    else:
        rows = (_text_line(path, number, line) for number, line in enumerate(_lines(path), 1) if line.strip())
    conversations = [_conversation(row) for row in rows]
    if not conversations:
        raise UserError(f"{path}: holds no prompts")
    return conversations


def read_prompts(path: Path) -> list[str]:
    """The same files, where only the last message of each conversation matters."""
    contents = (messages[-1].get("content") for messages in read_conversations(path))
    return [_text(content) for content in contents]


def _text(content: object) -> str:
    if isinstance(content, list):
        return "\n".join(str(part["text"]) for part in content if isinstance(part, dict) and "text" in part)
    return str(content or "")


def _conversation(row: Row) -> list[JsonObject]:
    system, prompt = row.get("system"), row.require(*PROMPT_COLUMNS)
    opening = [{"role": "system", "content": str(system)}] if system else []
    match prompt:
        case [*messages] if messages and all(isinstance(m, dict) and "role" in m for m in messages):
            return opening + messages
        case [str(text), *_] | (str() | int() | float() as text):
            return [*opening, {"role": "user", "content": str(text).strip()}]
    raise row.fault("the prompt must be text, or a list of messages that each have a role and content")


def _lines(path: Path) -> Iterator[str]:
    try:
        # Bytes that are not UTF-8 are kept as marks, so that they spoil only their own line.
        with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
            yield from file
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}") from error


def _text_line(path: Path, number: int, line: str) -> Row:
    return Row(path, number, {"prompt": line}, _NOT_UTF8 if _NOT_TEXT.search(line) else None)


def _one_object_each(lines: list[str]) -> bool:
    """Rather than the items of one document that is spread over them."""
    objects = sum(line.startswith("{") and line.endswith("}") for line in lines)
    return objects > sum(line.endswith((",", "]")) for line in lines)


def _json_line(path: Path, number: int, line: str) -> Row:
    try:
        return _json_row(path, number, msgspec.json.decode(line))
    except UnicodeError:
        return Row(path, number, error=_NOT_UTF8)
    except (msgspec.DecodeError, RecursionError) as error:
        return Row(path, number, error=f"not one JSON object: {error}")


def _json_document(path: Path, text: str) -> Iterator[Row]:
    try:
        items = msgspec.json.decode(text, type=list[Any])
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise UserError(f"{path}: write one JSON object a line, or one list of them ({error})") from error
    return (_json_row(path, number, item) for number, item in enumerate(items, 1))


def _json_row(path: Path, number: int, value: object) -> Row:
    if isinstance(value, dict):
        return Row(path, number, {column_name(key): item for key, item in value.items()})
    if isinstance(value, str):
        return Row(path, number, {"prompt": value})
    return Row(path, number, error="not a JSON object")


def _table(path: Path, lines: Iterable[str], skipped: int, separator: str) -> Iterator[Row]:
    lines = itertools.islice(lines, skipped, None)
    names = [column_name(cell) for cell in _cells(next(lines), separator)]
    if twice := next((name for name in names if name and names.count(name) > 1), None):
        raise Row(path, skipped + 1).fault(f"two columns are named {twice!r}; rename one")
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    while True:
        number = skipped + reader.line_num + 2
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            last = skipped + reader.line_num + 1
            yield Row(path, number, error=f'a stray or unclosed " spoils lines {number} to {last} ({error})')
            continue
        if _filled(cells) and [column_name(cell[:80]) for cell in cells] != names:
            yield _table_row(path, number, names, cells, separator)


def _table_row(path: Path, number: int, names: list[str], cells: list[str], separator: str) -> Row:
    if any(map(_NOT_TEXT.search, cells)):
        return Row(path, number, error=_NOT_UTF8)
    if _filled(cells[len(names) :]):
        problem = f"{len(cells)} cells under {len(names)} columns; quote text that holds the separator"
        return Row(path, number, error=problem)
    pairs = itertools.zip_longest(names, cells, fillvalue="")
    return Row(path, number, {name: cell.strip() for name, cell in pairs if name}, separator=separator)


def _find_header(head: list[str], expect: set[str]) -> tuple[int, str]:
    """How many lines stand above the header, and its separator."""
    readings = [
        (index, *max(((s, _cells(line, s)) for s in (_NO_SEPARATOR, *",\t;|")), key=lambda r: len(r[1])))
        for index, line in enumerate(head)
        if not line.lower().startswith("sep=")
    ]
    readings = [reading for reading in readings if _filled(reading[2])]
    for index, separator, cells in readings:
        if not expect.isdisjoint(map(column_name, cells)) and not any(map(str.isdigit, cells)):
            return index, separator
    for index, separator, cells in readings:
        named = _filled(cells)
        if len(named) > 1 and all(map(_NAME.fullmatch, named)) and _heads(head[index:], separator):
            return index, separator
    return readings[0][:2] if readings else (0, ",")


def _heads(lines: list[str], separator: str) -> bool:
    """Whether most of the rows under the first have as many cells as it has."""
    header, *rows = filter(_filled, csv.reader(lines, delimiter=separator, skipinitialspace=True))
    return 2 * sum(len(row) == len(header) for row in rows) >= len(rows)


def _cells(line: str, separator: str) -> list[str]:
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])


def _filled(cells: list[str]) -> list[str]:
    return [cell for cell in cells if cell.strip()]
