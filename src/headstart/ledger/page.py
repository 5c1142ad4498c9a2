"""A batch of calls in its stored form. It is written whole or not at all."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import msgspec
from msgspec import Struct

from headstart.config.schema import Route
from headstart.core.record import CallRecord
from headstart.ledger.rollup import Rollup, label, roll_up
from headstart.ledger.summary import Summary

Row: TypeAlias = dict[str, Any]  # by column, as SQLAlchemy takes it

_ROW_OVERHEAD = 400  # bytes that Python spends on a row besides its document

decode_call = msgspec.msgpack.Decoder(CallRecord).decode
decode_summary = msgspec.msgpack.Decoder(Summary).decode


class Page(Struct):
    calls: list[Row]
    rollups: list[Row]
    size: int  # in memory


def make_page(calls: Sequence[CallRecord], routes: Mapping[str, Route]) -> Page:
    rows = [_call_row(call) for call in calls]
    rollups = [rollup_row(rollup, 0) for rollup in roll_up(calls, routes)]
    size = sum(len(row["record"]) for row in rows) + sum(len(row["summary"]) for row in rollups)
    return Page(rows, rollups, size + _ROW_OVERHEAD * (len(rows) + len(rollups)))


def rollup_row(rollup: Rollup, width: int) -> Row:
    return {
        **msgspec.structs.asdict(rollup),
        "width": width,
        "summary": msgspec.msgpack.encode(rollup.summary),
    }


def _call_row(call: CallRecord) -> Row:
    try:
        document = msgspec.msgpack.encode(call)
    except UnicodeEncodeError:
        _mend_text(call)
        document = msgspec.msgpack.encode(call)
    return {"id": call.id, "time": call.time, "route": label(call.route), "record": document}


def _mend_text(call: CallRecord) -> None:
    """Headers may hold bytes that are not UTF-8, which reach us as lone surrogates."""
    text = json.dumps(msgspec.to_builtins(call), ensure_ascii=False).encode(errors="replace")
    for name, value in msgspec.structs.asdict(msgspec.json.decode(text, type=CallRecord)).items():
        setattr(call, name, value)
