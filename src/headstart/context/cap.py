"""Shorter answers: an output limit, a brevity instruction and a default reasoning effort."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any, Literal

from msgspec import structs

from headstart.config.context import TASK_TOKENS, Output
from headstart.config.schema import Route
from headstart.core.events import Batch, Stop
from headstart.core.handler import Answer, AttemptHandler
from headstart.core.notes.context import CapNote
from headstart.core.opening import Resumed, until_first_token
from headstart.core.record import AttemptRecord
from headstart.core.request import Request
from headstart.core.services import Services
from headstart.core.types import Api
from headstart.providers.target import Target
from headstart.wire.edit import with_system_suffix
from headstart.wire.outline import outline

BREVITY = "Be brief: give the answer first, with no preamble, and stop when it is complete."

_LIMIT_FIELDS: dict[Api, tuple[str, ...]] = {
    "chat": ("max_tokens", "max_completion_tokens"),
    "responses": ("max_output_tokens",),
    "messages": ("max_tokens",),
}
_EFFORT_HOLDERS: dict[Api, str] = {"responses": "reasoning", "messages": "output_config"}


class OutputCap:
    def __init__(self, inner: AttemptHandler, target: Target, route: Route, services: Services) -> None:
        self._inner, self._target = inner, target
        self._output = route.output or Output()
        self._cap = TASK_TOKENS[route.max_tokens] if isinstance(route.max_tokens, str) else route.max_tokens
        abilities, quirks = target.settings.abilities, target.quirks
        self._can_think = quirks.efforts != () and (abilities is None or "reasoning" in abilities)
        # A known provider's abilities cover all of its models; an unknown one's were written for this model.
        declared = abilities is not None and not target.provider.kind
        self._cannot_stop = quirks.efforts is not None and "none" not in quirks.efforts
        self._thinks_unasked = quirks.thinks_unasked or declared
        self._seen_thinking = False  # under a cap, when nothing said that it would

    @asynccontextmanager
    async def __call__(self, request: Request, attempt: AttemptRecord) -> AsyncIterator[Answer]:
        note = request.call.record.cap = CapNote()
        request = self._with_defaults(request, note)
        capped = self._capped(request, note)
        try:
            if note.limit and not _thinking_budget(request):
                unused = structs.replace(attempt)
                async with self._inner(capped, attempt) as answer:
                    opening = await until_first_token(answer)
                    if not _went_on_thinking(opening):
                        yield Resumed(opening, answer)
                        self._seen_thinking |= attempt.usage.reasoning_tokens > 0
                        return
                self._seen_thinking = True
                _start_again(request, attempt, unused)
                capped, note.limit, note.spared = request, None, "reasoning"
            async with self._inner(capped, attempt) as answer:
                yield answer
        finally:
            if attempt.outcome == "ok":  # in a race, the winner's note is the one that stands
                request.call.record.cap = note

    def _with_defaults(self, request: Request, note: CapNote) -> Request:
        if brevity := self._output.brevity:
            request = with_system_suffix(request, BREVITY if brevity is True else brevity)
            note.brevity = True
        effort = self._output.reasoning_effort
        if effort and self._can_think and _asks_to_think(request) is None:
            request = _with_effort(request, effort)
            note.reasoning_effort = effort
        return request

    def _capped(self, request: Request, note: CapNote) -> Request:
        if self._cap is None:
            return request
        note.spared = self._reason_to_spare(request)
        limit = self._cap + _thinking_budget(request)
        if note.spared or limit > (self._target.settings.max_output or limit):
            return request
        fields = _LIMIT_FIELDS[request.api]
        own = {field: request.body[field] for field in fields if request.body.get(field) is not None}
        if any(not isinstance(value, int | float) or value <= limit for value in own.values()):
            return request
        note.limit = limit
        return request.edited(request.body | dict.fromkeys(own or fields[:1], limit))

    def _reason_to_spare(self, request: Request) -> Literal["tools", "schema", "reasoning"] | None:
        if not self._output.cap_structured:
            if outline(request).tools or request.body.get("functions"):
                return "tools"
            if _has_schema(request):
                return "schema"
        if _thinking_budget(request) and self._target.api_for(request.api) == "messages":
            return None  # the one case where thinking has a bound of its own, to add to the cap
        asked = _asks_to_think(request)
        thinks = self._cannot_stop or (self._thinks_unasked if asked is None else asked)
        return "reasoning" if (thinks and self._can_think) or self._seen_thinking else None


def _field(request: Request, holder: str, name: str) -> Any:
    table = request.body.get(holder)
    return table.get(name) if isinstance(table, dict) else None


def _has_schema(request: Request) -> bool:
    formats = (
        *(request.body.get(name) for name in ("response_format", "output_format")),
        *(_field(request, holder, "format") for holder in ("text", "output_config")),
    )
    return any(isinstance(form, dict) and form.get("type") != "text" for form in formats)


def _thinking_budget(request: Request) -> int:
    budget = _field(request, "thinking", "budget_tokens")
    return budget if isinstance(budget, int) else 0


def _asks_to_think(request: Request) -> bool | None:
    """None where the request leaves it to the model."""
    setting = (
        _field(request, "thinking", "type")
        or request.body.get("reasoning_effort")
        or _field(request, "reasoning", "effort")
        or _field(request, "output_config", "effort")
    )
    return None if setting is None else setting not in ("disabled", "none")


def _with_effort(request: Request, effort: str) -> Request:
    if request.api == "chat":
        return request.edited(request.body | {"reasoning_effort": effort})
    if request.api == "messages" and effort == "none":
        return request.edited(request.body | {"thinking": {"type": "disabled"}})
    holder = _EFFORT_HOLDERS[request.api]
    table = request.body.get(holder)
    level = "low" if request.api == "messages" and effort == "minimal" else effort
    return request.edited(
        request.body | {holder: (table if isinstance(table, dict) else {}) | {"effort": level}}
    )


def _went_on_thinking(opening: Sequence[Batch]) -> bool:
    """Whether the limit is going, or has gone, on reasoning, with nothing yet for the user."""
    cut = any(event == Stop("length") for batch in opening for event in batch.events)
    last = opening[-1]
    return not last.visible and (cut or (last.token and not last.final))


def _start_again(request: Request, attempt: AttemptRecord, unused: AttemptRecord) -> None:
    """The abandoned try was billed, so it keeps a record of its own."""
    attempts = request.call.record.attempts
    place = next((at for at, other in enumerate(attempts) if other is attempt), len(attempts))
    abandoned = structs.replace(attempt, outcome="lost", error="the model reasons: asked again with no cap")
    attempts.insert(place, abandoned)
    for name in attempt.__struct_fields__:
        setattr(attempt, name, getattr(unused, name))
