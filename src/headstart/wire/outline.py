"""A tolerant view of any API's prompt, for the levers that measure or reshape it. It refuses nothing."""

from typing import Any, Literal, TypeAlias

import msgspec
from msgspec import Struct

from headstart.core.record import PromptSizes
from headstart.core.request import Request, per_request
from headstart.core.types import Api, JsonObject

Role: TypeAlias = Literal["system", "user", "assistant", "tool"]
JsonPath: TypeAlias = tuple[str | int, ...]

# Claude Code opens its system prompt with a line that differs between conversations and is not prompt.
_ATTRIBUTION = "x-anthropic-billing-header"
_TEXT_PARTS = frozenset({"text", "input_text", "output_text"})
_MEDIA_PARTS = frozenset(
    {"image", "image_url", "input_image", "document", "file", "input_file", "input_audio"}
)
CACHE_MARKS = ("cache_control", "prompt_cache_breakpoint")
_VOLATILE = frozenset({*CACHE_MARKS, "id", "status"})


class Passage(Struct, gc=False):
    path: JsonPath  # of this string in the body
    text: str


class Turn(Struct):
    role: Role
    index: int | None  # in the body's list of messages; None for what stands outside it
    passages: list[Passage]
    other: str = ""  # tool calls, reasoning and the like, as JSON
    media: list[JsonObject] = []  # images, documents and audio
    calls_tools: bool = False

    @property
    def text(self) -> str:
        passages = self.passages
        return passages[0].text if len(passages) == 1 else "\n".join([each.text for each in passages])

    @property
    def size(self) -> int:
        size = len(self.other)
        for passage in self.passages:
            size += len(passage.text)
        return size


class Outline(Struct):
    tools: str  # their definitions as JSON; empty if there are none
    turns: list[Turn]  # in the order that the model reads them, system prompt first

    @property
    def question(self) -> Turn | None:
        """The latest thing that the user said."""
        for turn in reversed(self.turns):
            if turn.role == "user":
                return turn
        return None

    @property
    def sizes(self) -> PromptSizes:
        sizes, question = PromptSizes(tools=len(self.tools)), self.question
        for turn in self.turns:
            if turn is question:
                sizes.question = turn.size
            elif turn.role == "system":
                sizes.system += turn.size
            elif turn.role == "tool":
                sizes.tool_results += turn.size
                sizes.turns += 1
            else:
                sizes.history += turn.size
                sizes.turns += 1
        return sizes


def messages_key(api: Api) -> str:
    return "input" if api == "responses" else "messages"


@per_request
def outline(request: Request) -> Outline:
    body, key = request.body, messages_key(request.api)
    tools = body.get("tools")
    found = Outline(_json(tools) if tools else "", [])
    system_key = "instructions" if request.api == "responses" else "system"
    if system := body.get(system_key):
        found.turns.append(_read(Turn("system", None, []), system, (system_key,)))
    messages = body.get(key)
    if isinstance(messages, str):
        found.turns.append(Turn("user", None, [Passage((key,), messages)]))
    elif isinstance(messages, list):
        for index, message in enumerate(messages):
            if not isinstance(message, dict):
                continue
            if message.get("type") == "additional_tools":
                found.tools += _json(message.get("tools"))
            else:
                found.turns.append(_turn(message, key, index))
    return found


def _turn(message: JsonObject, key: str, index: int) -> Turn:
    role, content = message.get("role"), message.get("content")
    if len(message) == 2 and type(content) is str and role in ("user", "assistant"):  # nearly all of them
        return Turn(role, index, [Passage((key, index, "content"), content)])
    if role is None:  # an item of the Responses API that is not a message
        kind = str(message.get("type"))
        if kind.endswith("_output"):
            return _read(Turn("tool", index, []), message.get("output"), (key, index, "output"))
        return Turn("assistant", index, [], _json(message), calls_tools=kind.endswith("_call"))
    turn = Turn(_role(role), index, [])
    if calls := message.get("tool_calls"):
        turn.other, turn.calls_tools = _json(calls), True
    return _read(turn, content, (key, index, "content"))


def _role(written: object) -> Role:
    if written == "user":
        return "user"
    if written in ("system", "developer"):
        return "system"
    return "tool" if written in ("tool", "function") else "assistant"


def _read(turn: Turn, content: Any, path: JsonPath) -> Turn:
    if isinstance(content, str):
        turn.passages.append(Passage(path, content))
    elif isinstance(content, list):
        for index, part in enumerate(content):
            if isinstance(part, dict):
                _read_part(turn, part, (*path, index))
    return turn


def _read_part(turn: Turn, part: JsonObject, path: JsonPath) -> None:
    kind, text = str(part.get("type")), part.get("text")
    if kind in _TEXT_PARTS and isinstance(text, str):
        if not text.startswith(_ATTRIBUTION):
            turn.passages.append(Passage((*path, "text"), text))
    elif kind == "tool_result":
        turn.role = "tool"
        _read(turn, part.get("content"), (*path, "content"))
    elif kind in _MEDIA_PARTS:
        turn.media.append(_steady(part))
    else:
        turn.other += _json(part)
        turn.calls_tools |= kind == "tool_use"


def _steady(value: Any) -> Any:
    """Leave out what clients change between turns without changing the prompt."""
    if isinstance(value, list):
        return [_steady(item) if isinstance(item, dict) else item for item in value]
    if isinstance(value, dict) and not _VOLATILE.isdisjoint(value):
        return {key: item for key, item in value.items() if key not in _VOLATILE}
    return value


def _json(value: Any) -> str:
    return msgspec.json.encode(_steady(value)).decode()
