"""Fits a prompt into a route's token budget: compresses documents, drops or summarizes old turns."""

import asyncio
import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from headstart.config.route import Context
from headstart.context.history import prefix_keys
from headstart.context.summaries import Summaries
from headstart.context.trim import TrimmedPrompt, Trimmer
from headstart.core.errors import BadRequest
from headstart.core.handler import Answer, Handler
from headstart.core.notes import ContextNote
from headstart.core.request import Request, off_loop
from headstart.core.services import Services
from headstart.prompt.measure import measure
from headstart.prompt.outline import outline
from headstart.prompt.tokens import Calibration, counts, prompt_tokens

HEADROOM = 0.95  # the share of the budget that is filled, since even a calibrated count errs
OFF_LOOP_CHARS = 50_000  # a longer prompt is counted on a thread


class ContextTooLong(BadRequest):
    """The parts of a prompt that cannot be trimmed exceed the route's token budget."""

    code = "context_length_exceeded"


class FitContext:
    """The `context` lever. A prompt that still does not fit is refused or sent, as `overflow` says."""

    def __init__(self, inner: Handler, route: str, settings: Context, services: Services) -> None:
        self._inner, self._route, self._settings = inner, route, settings
        self._budget = settings.max_tokens or math.inf
        self._calibrations = services.state.keep("context", None, dict[str, Calibration])
        self._summaries = self._compressor = None
        if settings.history == "summarize" and settings.max_tokens:
            self._summaries = Summaries(route, settings.max_tokens, services)
        if settings.compress:
            from headstart.context.compress.compressor import Compressor

            self._compressor = Compressor()

    @asynccontextmanager
    async def __call__(self, request: Request) -> AsyncIterator[Answer]:
        since = request.call.clock()
        try:
            trimmed = await self._fit(request)
        finally:
            request.call.spent("assembly", since)
        try:
            async with self._inner(trimmed.request) as answer:
                yield answer
        finally:
            self._learn_from_answer(trimmed)

    async def _fit(self, request: Request) -> TrimmedPrompt:
        if request.call.large:
            await off_loop(request, _measure, request)
        elif outline(request).sizes.total > OFF_LOOP_CHARS:
            await asyncio.to_thread(_measure, request)
        # Any target may answer, so the prompt must fit the one that counts highest.
        filled = HEADROOM * self._budget
        calibration = min(
            self._calibrations.values(),
            key=lambda own: (own.room_in(filled), -own.scale),
            default=Calibration(),
        )
        before = round(prompt_tokens(request) * calibration.scale)
        note = request.call.record.context = ContextNote(tokens_before=before)

        trimmer = await off_loop(request, Trimmer, request, calibration.room_in(filled), self._compressor)
        trimmed = await trimmer.trim(summarizing=self._summaries is not None)
        needed = calibration.at_least(trimmed.tokens)
        if needed > self._budget and self._settings.overflow == "refuse":
            raise ContextTooLong(self._refusal(needed))
        if self._compressor:
            self._compressor.remember(request, trimmed.kept, trimmed.texts)
        if self._summaries:
            await measure(trimmed.request)
            note.summary = await self._summaries.add_to(trimmed)
        note.tokens_after = round(trimmed.tokens * calibration.scale)
        note.dropped_messages = len(outline(request).turns) - len(trimmed.kept)
        note.compressed_messages = len({path[:2] for path in trimmed.texts})
        return trimmed

    def _learn_from_answer(self, trimmed: TrimmedPrompt) -> None:
        answered = trimmed.request.call.record.serving
        if answered is None or answered.outcome != "ok":
            return
        in_part = trimmed.request.call.options.only_reads  # it may have been sent a piece at a time
        if not (answered.estimated or in_part) and _fully_counted(trimmed.request):
            calibration = self._calibrations.setdefault(answered.target, Calibration())
            calibration.observe(trimmed.tokens, answered.usage.input_tokens)
        if self._summaries:
            self._summaries.write_ahead(trimmed, self._settings.summarizer or answered.target)

    def _refusal(self, needed: int) -> str:
        fix = "shorten the prompt, or raise context.max_tokens"
        if self._compressor:
            whole = "the system prompt, the tools, the latest question, code and what is marked for caching"
        else:
            whole = "the system prompt, the tools, the latest question and the latest tool results"
            fix += ", or set context.compress"
        return (
            f"prompt is too long: about {needed} tokens must stay whole ({whole}), "
            f"but route {self._route!r} has a context budget of {self._budget}; {fix}. "
            'With context.overflow = "send", it would be sent as short as it can be'
        )


def _measure(request: Request) -> None:
    """Count and hash the whole prompt now; the request caches both results."""
    counts(request)
    prefix_keys(request)


def _fully_counted(request: Request) -> bool:
    """Whether the provider counts just the text that we did: no media, stored turns or search results."""
    body = request.body
    tools = body["tools"] if isinstance(body.get("tools"), list) else []
    kinds = {str(tool.get("type", "function")) for tool in tools if isinstance(tool, dict)}
    stored = body.get("previous_response_id") or body.get("conversation") or body.get("prompt")
    media = any(turn.media for turn in outline(request).turns)
    return kinds <= {"function", "custom", "namespace"} and not stored and not media
