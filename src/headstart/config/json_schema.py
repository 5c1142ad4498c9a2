"""The JSON Schema of `headstart.toml`, with which editors complete and check the file."""

import inspect
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import msgspec

from headstart.config.route import Budget, HeadStart, Preset, RaceConfig
from headstart.config.schema import Config
from headstart.config.values import Duration, Size, Table, Url
from headstart.core.types import JsonObject

_NUMBER, _VARIABLE = r"\s*\d+(\.\d+)?\s*", r".*\$\{.*"
_DURATION = rf"{_NUMBER}([mM]?[sS]|[mMhHdD])\s*"


def json_schema() -> JsonObject:
    return {"$schema": "http://json-schema.org/draft-07/schema#", "title": "headstart.toml", **_of(Config)}


def _of(kind: Any) -> JsonObject:
    origin, inner = get_origin(kind), [each for each in get_args(kind) if each is not NoneType]
    if origin in (Union, UnionType):  # TOML has no null: such a key is left out
        return _of(inner[0]) if len(inner) == 1 else {"anyOf": list(map(_of, inner))}
    if origin is dict:
        return {"type": "object", "additionalProperties": _of(inner[1])}
    if origin is not Annotated and isinstance(kind, type) and issubclass(kind, Table):
        return _table(kind) | _short_form(kind)
    if origin is frozenset:
        return {"type": "array", "items": _of(inner[0])}
    if kind == Url:
        return _text(r"https?://\S+", "http://127.0.0.1:8000/v1")
    plain = msgspec.json.schema(kind, schema_hook=_with_unit)
    if origin is Literal and isinstance(inner[0], str):
        return {"anyOf": [plain, {"type": "string", "pattern": _VARIABLE}]}
    if origin is Annotated and "pattern" in plain:
        return plain | {"pattern": f"{plain['pattern']}|{_VARIABLE}"}
    return plain


def _short_form(table: type[Table]) -> JsonObject:
    """The table's keys stay outside `anyOf`, where a mistake would be reported without the key's name."""
    if table is Budget:
        return {"type": ["object", "string"], "anyOf": [{"type": "object"}, *_of(Preset)["anyOf"]]}
    return {"type": ["object", "boolean"]} if table is RaceConfig else {}


def _table(table: type[Table]) -> JsonObject:
    fields = [field for field in msgspec.structs.fields(table) if (table, field.name) != (Config, "file")]
    properties = {
        field.name: _of(field.type) | ({"default": field.default} if _is_plain(field.default) else {})
        for field in fields
    }
    return {
        "description": (inspect.getdoc(table) or "").partition("\n\n")[0],
        "type": "object",
        "properties": properties,
        "required": [field.name for field in fields if field.required],
        "additionalProperties": False,
    }


def _is_plain(value: object) -> bool:
    return type(value) in (bool, int, float, str)


def _with_unit(kind: type) -> JsonObject:
    return {
        Duration: _text(_DURATION, "500ms", "2s", "1h"),
        Size: _text(rf"{_NUMBER}[kKmMgG]?[bB]\s*", "32MB"),
        HeadStart: _text(f"auto|{_DURATION}", "auto", "300ms"),
    }[kind]


def _text(pattern: str, *examples: str) -> JsonObject:
    return {"type": "string", "pattern": f"^({pattern}|{_VARIABLE})$", "examples": list(examples)}
