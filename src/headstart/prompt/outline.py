"""The outline: a prompt's turns and text in any client's API, for levers to measure or edit."""

from typing import Any, Literal, TypeAlias

from msgspec import Struct

from headstart.core import long_text
from headstart.core.record import PromptSizes
from headstart.core.request import Request, per_request
from headstart.core.types import Api, JsonObject
from headstart.wire import apis, slices
from headstart.wire.request.history import ATTRIBUTION, SYSTEM_ROLES
from headstart.wire.slices import AsText

Role: TypeAlias = Literal["system", "user", "assistant", "tool"]
JsonPath: TypeAlias = tuple[str | int, ...]

_TEXT_PARTS = frozenset({"text", "input_text", "output_text"})
_MEDIA_PARTS = frozenset(
    {"image", "image_url", "input_image", "document", "file", "input_file", "input_audio"}
)
CACHE_MARKS = ("cache_control", "prompt_cache_breakpoint")
_VOLATILE = frozenset({*CACHE_MARKS, "id", "status"})
_CHARS_PER_ID = 4  # so that each token id is estimated as one token


class Passage(Struct, gc=False):
    """One string of prompt text, and where it is in the body."""

    path: JsonPath  # of this string in the body
    text: str


class Turn(Struct):
    """One message of a prompt, or its system prompt."""

    role: Role
    index: int | None  # in the body's list of messages; None for what stands outside it
    passages: list[Passage]
    text: str = ""  # the passages, joined
    size: int = 0  # the characters of the passages and of `other`
    other: str = ""  # tool calls, reasoning and the like, as JSON
    media: list[JsonObject] = []  # images, documents and audio
    calls_tools: bool = False


class Outline(Struct):
    """A prompt's tools and turns. Making one refuses nothing: what is malformed is skipped."""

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
    return apis.client(api).prompt.messages


@per_request
def outline(request: Request) -> Outline:
    body, layout = request.body, apis.client(request.api).prompt
    key, system_key = layout.messages, layout.system or ""
    encode = slices.text_writer(request)
    if request.call.embeds and "input" in body:  # some servers embed `messages` instead
        return Outline("", [_to_embed(encode, body["input"])])
    tools = [_json(encode, body["tools"])] if body.get("tools") else []
    turns = [_turn(encode, "system", None, body[system_key], (system_key,))] if body.get(system_key) else []
    messages = body.get(key)
    if isinstance(messages, str):
        turns.append(_turn(encode, "user", None, messages, (key,)))
    for index, message in enumerate(messages if isinstance(messages, list) else ()):
        if type(message) is not dict:
            continue
        role, text = message.get("role"), message.get("content")
        if len(message) == 2 and type(text) is str and role in ("user", "assistant"):  # nearly all of them
            turns.append(Turn(role, index, [Passage((key, index, "content"), text)], text, len(text)))
        elif message.get("type") == "additional_tools":
            tools.append(_json(encode, message.get("tools")))
        else:
            turns.append(_message_turn(encode, message, key, index))
    return Outline(long_text.join(tools) if tools else "", turns)


def _to_embed(encode: AsText, given: object) -> Turn:
    """All the inputs as one turn, to measure them by. No lever edits them."""
    items = given if isinstance(given, list) and given else [given]
    if isinstance(items[0], int | list):  # token ids: their JSON stands in, at the length of their text
        ids = len(items) if isinstance(items[0], int) else sum([len(n) for n in items if type(n) is list])
        size = ids * _CHARS_PER_ID
        return Turn("user", None, [], size=size, other=long_text.cut(encode(items), 0, size).ljust(size))
    texts = [item.get("text") if type(item) is dict else item for item in items]
    text = long_text.join([text for text in texts if type(text) is str], "\n")
    return Turn("user", None, [], text, len(text))


def _message_turn(encode: AsText, message: JsonObject, key: str, index: int) -> Turn:
    if (role := message.get("role")) is not None:
        path = (key, index, "content")
        return _turn(encode, _role(role), index, message.get("content"), path, message.get("tool_calls"))
    kind = str(message.get("type"))  # an item of the Responses API that is not a message
    if kind.endswith("_output"):
        return _turn(encode, "tool", index, message.get("output"), (key, index, "output"))
    item = _json(encode, message)
    return Turn("assistant", index, [], size=len(item), other=item, calls_tools=kind.endswith("_call"))


def _role(written: object) -> Role:
    if written == "user":
        return "user"
    if written in SYSTEM_ROLES:
        return "system"
    return "tool" if written in ("tool", "function") else "assistant"


def _turn(
    encode: AsText, role: Role, index: int | None, content: Any, path: JsonPath, calls: Any = None
) -> Turn:
    other = _json(encode, calls) if calls else ""
    passages, text = ([Passage(path, content)], content) if isinstance(content, str) else ([], "")
    turn = Turn(role, index, passages, text, len(text) + len(other), other, [], bool(calls))
    if isinstance(content, list):
        others = [other]  # joined once: adding to a string for each part would take quadratic time
        _read_parts(encode, content, path, turn, others)
        texts = [passage.text for passage in passages]
        turn.text, turn.other = long_text.join(texts, "\n"), long_text.join(others)
        turn.size = sum(map(len, texts), len(turn.other))
    return turn


def _read_parts(encode: AsText, parts: list[Any], path: JsonPath, turn: Turn, others: list[str]) -> None:
    for index, part in enumerate(parts):
        if not isinstance(part, dict):
            continue
        kind, text = str(part.get("type")), part.get("text")
        if kind in _TEXT_PARTS and isinstance(text, str):
            if not text.startswith(ATTRIBUTION):
                turn.passages.append(Passage((*path, index, "text"), text))
        elif kind == "tool_result":
            turn.role, result = "tool", part.get("content")
            if isinstance(result, str):
                turn.passages.append(Passage((*path, index, "content"), result))
            elif isinstance(result, list):
                _read_parts(encode, result, (*path, index, "content"), turn, others)
        elif kind in _MEDIA_PARTS:
            turn.media.append(_without_volatile(part))
        else:
            others.append(_json(encode, part))
            turn.calls_tools |= kind == "tool_use"


def _without_volatile(value: Any) -> Any:
    """Leave out what clients change between turns without changing the prompt."""
    if isinstance(value, list):
        return [_without_volatile(item) if isinstance(item, dict) else item for item in value]
    if isinstance(value, dict) and not _VOLATILE.isdisjoint(value):
        return {key: item for key, item in value.items() if key not in _VOLATILE}
    return value


def _json(encode: AsText, value: Any) -> str:
    return encode(_without_volatile(value))


def end_user(request: Request) -> str | None:
    """The application's own user, as a header or any of the APIs names them."""
    body, metadata = request.body, request.body.get("metadata")
    names = (
        request.headers.get("x-headstart-user"),
        body.get("user"),
        body.get("safety_identifier"),
        metadata.get("user_id") if isinstance(metadata, dict) else None,
    )
    return next(
        (str(name).encode(errors="replace").decode() for name in names if name not in (None, "")), None
    )
