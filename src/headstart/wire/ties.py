"""What binds a conversation to the vendor that began it, and the keys by which that vendor is remembered."""

from collections.abc import Iterator

from msgspec import Struct

from headstart.core.events import Signature
from headstart.core.request import Request
from headstart.core.types import Api, JsonObject
from headstart.wire.chat.fragments import is_signed
from headstart.wire.documents import field, objects, string
from headstart.wire.ids import is_ours
from headstart.wire.outline import messages_key
from headstart.wire.signatures import unwrap


class Tie(Struct, frozen=True, gc=False):
    feature: str
    api: Api  # the only one that can continue it
    key: str
    mend: str  # what the client can do instead
    stored: bool = False  # it is state held by one provider, so two must not be tried
    binding: bool = True  # if not, another vendor can go on without it


_RESEND = "send the whole history in `input` instead"
_RESTART = "remove the reasoning from the history, or begin a new user turn"


def tie_of(request: Request) -> Tie | None:
    if request.api == "responses":
        for name in ("previous_response_id", "conversation"):
            if key := string(request.body, name) or string(request.body, name, "id"):
                return Tie(f"`{name}`", "responses", key, _RESEND, stored=True)
    loop = open_loop(request.api, request.body)
    return _reasoning_tie(request.api, loop) if loop else None


def signature_key(signature: Signature) -> str:
    native = signature.native
    documents = [native, field(native, "extra_content", "google"), *objects(native, "reasoning_details")]
    sealed = (
        string(document, key) for document in documents for key in ("signature", "data", "thought_signature")
    )
    return next(filter(None, sealed), "")


def open_loop(api: Api, body: JsonObject) -> list[JsonObject]:
    """The assistant's messages or items since the user last spoke, latest first, if tools are answering."""
    messages = body.get(messages_key(api))
    turns: list[JsonObject] = []
    answering = False
    for message in reversed(messages) if isinstance(messages, list) else ():
        role = field(message, "role")
        if role in ("system", "developer") or not isinstance(message, dict):
            continue
        if _is_result(message):
            answering = True
        elif role == "user" or not answering:
            break
        else:
            turns.append(message)
    return turns


def _is_result(message: JsonObject) -> bool:
    if message.get("role") == "user":
        return any(block.get("type") == "tool_result" for block in objects(message, "content"))
    return message.get("role") == "tool" or string(message, "type").endswith("_call_output")


def _reasoning_tie(api: Api, loop: list[JsonObject]) -> Tie | None:
    feature = "signed reasoning inside a tool loop"
    # Responses may encrypt one item differently each time it sends it, so there the call's id is the key.
    for turn in loop:
        for signature in _signatures(api, turn):
            key = _latest_call(loop) if signature.origin == "responses" else signature_key(signature)
            return Tie(feature, signature.origin, key, _RESTART)
    if any(turn.get("type") == "reasoning" and not is_ours(turn.get("id")) for turn in loop):
        return Tie("stored reasoning inside a tool loop", api, _latest_call(loop), _RESTART, binding=False)
    return None


def _latest_call(loop: list[JsonObject]) -> str:
    for turn in loop:
        for call in (turn, *objects(turn, "tool_calls"), *objects(turn, "content")):
            if call.get("call_id") or call.get("type") in ("function", "custom", "tool_use"):
                return string(call, "call_id") or string(call, "id")
    return ""


def _signatures(api: Api, turn: JsonObject) -> Iterator[Signature]:
    if api == "messages":
        for block in objects(turn, "content"):
            sealed = block.get("signature") or block.get("data")
            if sealed and block.get("type") in ("thinking", "redacted_thinking"):
                yield unwrap(sealed) or Signature(api, block)
    elif api == "responses":
        if turn.get("type") == "reasoning" and (sealed := turn.get("encrypted_content")):
            yield unwrap(sealed) or Signature(api, turn)
    else:
        for detail in filter(is_signed, objects(turn, "reasoning_details")):
            yield unwrap(detail.get("data")) or Signature(api, {"reasoning_details": [detail]})
        for call in objects(turn, "tool_calls"):
            if string(call, "extra_content", "google", "thought_signature"):
                yield Signature(api, {"extra_content": call["extra_content"]})
