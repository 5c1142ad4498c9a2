"""From a file's rows to a job's lines. A row that cannot be used becomes a line that says why."""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import msgspec

from headstart.batch.job import EMBEDDINGS, ENDPOINTS, Line
from headstart.core.errors import UserError
from headstart.core.types import JsonObject
from headstart.tables import PROMPT_COLUMNS, Row, column_name, read_rows
from headstart.wire.nesting import TOO_DEEP, too_deep

MAX_LINES = 1_000_000
_CHAT = "/v1/chat/completions"
_PLACEHOLDER = re.compile(r"\{\{?\s*([^\W\d][\w .-]*?)\s*\}?\}")  # other braces, as in JSON, are text
_CHAT_OPTIONS = (
    *("temperature", "top_p", "max_tokens", "max_completion_tokens", "seed", "stop", "tools"),
    *("tool_choice", "response_format", "reasoning_effort"),
)


@dataclass(frozen=True)
class Reading:
    """How to make a request of a row. An uploaded file sets `endpoint`, and must hold whole requests."""

    endpoint: str | None = None
    model: str | None = None
    template: str | None = None
    system: str | None = None

    def lines(self, file: Path) -> Iterator[Line]:
        columns = _PLACEHOLDER.findall(self.template or "")
        if self.template and not columns:
            raise UserError('the template names no column; write one such as "Summarize: {text}"')
        seen: set[bytes] = set()
        for count, row in enumerate(read_rows(file, columns or PROMPT_COLUMNS)):
            if count >= MAX_LINES:
                raise UserError(f"a job has at most {MAX_LINES:,} lines; split the file")
            line = self._line(row)
            name = hashlib.blake2b(line.custom_id.encode(), digest_size=8).digest()
            if name in seen and row.fields.get("custom_id") is not None:
                line.fault = f"an earlier line has the custom_id {line.custom_id!r}"
            elif "custom_id" in row.fields:
                seen.add(name)
            yield line

    def _line(self, row: Row) -> Line:
        name = None if row.error else row.get("custom_id", "id")
        line = Line(row.line, f"line-{row.line}" if name is None else str(name))
        try:
            line.endpoint = str(row.get("url") or self.endpoint or _CHAT)
            if too_deep(body := self._body(row)):
                raise row.fault(TOO_DEEP)
            line.body = {**body, "model": self.model} if self.model else body
            self._check(row, line)
        except UserError as error:
            line.fault = str(error).removeprefix(str(row.fault("")))
        if line.endpoint != EMBEDDINGS:
            line.body = {
                key: value for key, value in line.body.items() if key not in ("stream", "stream_options")
            }
        return line

    def _body(self, row: Row) -> JsonObject:
        if self.endpoint or (not self.template and isinstance(row.get("body"), dict)):
            if not isinstance(body := row.require("body"), dict):
                raise row.fault("body must be a JSON object")
            return body
        prompt = self._filled(row) if self.template else row.require(*PROMPT_COLUMNS)
        messages = prompt if isinstance(prompt, list) else [{"role": "user", "content": _text(prompt)}]
        if system := self.system or row.get("system"):
            messages = [{"role": "system", "content": system}, *messages]
        # A table's cells are all text, so they cannot be told from options by their type.
        options = {key: value for key in _CHAT_OPTIONS if not isinstance(value := row.get(key), str | None)}
        return {"model": row.get("model"), "messages": messages, **options}

    def _filled(self, row: Row) -> str:
        def value(placeholder: re.Match[str]) -> str:
            name = placeholder[1]
            cell = row.fields[column_name(name)] if column_name(name) in row.fields else row.require(name)
            return "" if cell is None else _text(cell)

        template = self.template or ""
        row.require(*_PLACEHOLDER.findall(template))  # a row of totals, say, is not worth paying for
        return _PLACEHOLDER.sub(value, template)

    def _check(self, row: Row, line: Line) -> None:
        allowed = [self.endpoint] if self.endpoint else list(ENDPOINTS)
        if line.endpoint not in allowed:
            raise row.fault(f"url must be {' or '.join(allowed)}, not {line.endpoint!r}")
        if not isinstance(line.body.get("model"), str):
            raise row.fault("the request names no model" + ("" if self.endpoint else "; pass --model"))
        if line.endpoint in (_CHAT, "/v1/messages") and not isinstance(line.body.get("messages"), list):
            raise row.fault("messages must be a list")


def _text(value: object) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()
