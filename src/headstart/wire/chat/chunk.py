"""The fields of a Chat chunk or answer that we read. All others are skipped, not decoded."""

from typing import Any

import msgspec
from msgspec import Struct

from headstart.core.types import JsonObject


class Function(Struct, gc=False):
    name: str | None = None
    arguments: str | JsonObject | None = None
    input: str | None = None


class CallFragment(Struct, gc=False):
    index: int | None = None
    id: str | None = None
    function: Function | None = None
    custom: Function | None = None
    extra_content: Any = None


class Delta(Struct, gc=False):
    content: str | list[JsonObject] | None = None
    refusal: str | None = None
    reasoning: Any = None
    reasoning_content: str | None = None
    reasoning_details: list[JsonObject] | None = None
    tool_calls: list[CallFragment] | None = None
    function_call: Function | None = None
    annotations: list[Any] | None = None
    extra_content: Any = None
    audio: Any = None
    images: Any = None
    executed_tools: Any = None  # the steps of Groq's own tools


class Choice(Struct, gc=False):
    index: int | None = 0
    delta: Delta | None = None
    message: Delta | None = None
    finish_reason: str | None = None
    stop_reason: Any = None  # vLLM names the stop sequence here
    matched_stop: Any = None  # and SGLang here
    error: Any = None


class Chunk(Struct, gc=False):
    id: Any = None
    model: Any = None
    choices: list[Choice] | None = None
    usage: Any = None
    x_groq: Any = None
    timings: Any = None
    error: Any = None


decode = msgspec.json.Decoder(Chunk).decode
