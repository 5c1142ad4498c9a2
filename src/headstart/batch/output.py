"""Writes a job's results to the user's file, in the input's order: as JSONL, or as a table."""

import csv
import io
from collections.abc import Callable, Iterable
from pathlib import Path

import msgspec

from headstart.batch.model import LineResult
from headstart.batch.repository import JobRepository
from headstart.core.types import JsonObject
from headstart.datasets import Row, field_name

_FORMULA_MARKS = ("=", "+", "-", "@", "\t", "\r")
_OUR_COLUMNS = ("line", "custom_id", "answer", "error", "cut")
_ENVELOPE = ("method", "url", "body")  # of a whole request; in any other row they are the user's own columns
_MAX_COLUMNS = 1000


async def write_output(
    jobs: JobRepository, job_id: str, out: Path, rows: Callable[[], Iterable[Row]]
) -> None:
    """The file appears whole or not at all. A table also gets the columns of the input's `rows`."""
    table = _Table(rows) if out.suffix.lower() == ".csv" else None
    draft, after = out.with_name(f".{out.name}.partial"), 0
    with draft.open("wb") as file:
        file.write(table.header() if table else b"")
        while results := await jobs.results(job_id, after):
            file.writelines(table.row(result) if table else result.written for result in results)
            after = results[-1].number
    draft.replace(out)


class _Table:
    def __init__(self, rows: Callable[[], Iterable[Row]]) -> None:
        columns: dict[str, str] = {}
        for row in rows():
            if len(columns) < _MAX_COLUMNS:
                left_out = ("custom_id", *_ENVELOPE * isinstance(row.fields.get("body"), dict))
                named = [(field_name(text, place), text) for place, text in enumerate(row.headings, 1)]
                columns |= {name: text for name, text in named if name in row.fields and name not in left_out}
        self._columns = columns
        self._rows = iter(rows())

    def header(self) -> bytes:
        theirs = [f"input_{text}" if name in _OUR_COLUMNS else text for name, text in self._columns.items()]
        return "\ufeff".encode() + _line([*_OUR_COLUMNS, *theirs])

    def row(self, result: LineResult) -> bytes:
        line = msgspec.json.decode(result.written)
        if result.ok:
            ours = [_answer(line["response"]["body"]), "", _why_cut(line["response"]["body"])]
        else:
            ours = ["", line["error"]["message"], ""]
        fields = next((row.fields for row in self._rows if row.line == result.number), {})
        return _line([result.number, line["custom_id"], *ours, *map(fields.get, self._columns)])


def _answer(body: JsonObject) -> str | JsonObject:
    """A chat answer's text; anything else is kept whole."""
    match body:
        case {"choices": [{"message": {"content": str(text)} as message}]} if not message.get("tool_calls"):
            return text
    return body


def _why_cut(body: JsonObject) -> str:
    """Empty for an answer that the model finished."""
    match body:
        case {"choices": [{"finish_reason": "length" | "content_filter" as reason}, *_]}:
            return str(reason)
        case {"stop_reason": "max_tokens" | "model_context_window_exceeded"}:
            return "length"
        case {"stop_reason": "refusal"} | {"incomplete_details": {"reason": "content_filter"}}:
            return "content_filter"
    return "length" if body.get("status") == "incomplete" else ""


def _line(cells: Iterable[object]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerow(map(_inert, cells))
    return text.getvalue().encode()


def _inert(cell: object) -> str:
    """So that a spreadsheet shows it, and does not run it."""
    if not isinstance(cell, str):
        return "" if cell is None else msgspec.json.encode(cell).decode()
    is_number = cell[1:].replace(".", "", 1).isdecimal() and cell[0] == "-"
    return f"'{cell}" if cell.startswith(_FORMULA_MARKS) and not is_number else cell
