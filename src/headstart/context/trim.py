"""Trims one prompt to a number of tokens, deciding which turns to drop and which to compress."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from headstart.context.history import TurnHistory
from headstart.core.request import Request, off_loop
from headstart.prompt.cache_breakpoints import marks
from headstart.prompt.edit import at as value_at
from headstart.prompt.edit import with_values
from headstart.prompt.outline import JsonPath, outline
from headstart.prompt.tokens import counts, text_tokens

if TYPE_CHECKING:
    from headstart.context.compress.compressor import CompressibleTurns, Compressor

SUMMARY_SHARE = 0.2  # of the room for history
MAX_SUMMARY_TOKENS = 500


@dataclass(slots=True, kw_only=True)
class TrimmedPrompt:
    """A prompt after trimming, and what was done to it.

    Turns are positions in the original's outline; tokens are estimates.
    """

    original: Request
    request: Request
    tokens: int
    room: float
    kept: set[int]
    texts: dict[JsonPath, str]  # what was compressed
    cuts: list[int]  # the places where the history has been cut as it grew; the last is in force
    next_cut: int | None
    summary_tokens: int  # set aside for a summary of what came before the cut


class Trimmer:
    """Finds the least trimming that brings one request within `room` tokens."""

    def __init__(self, request: Request, room: float, compressor: "Compressor | None") -> None:
        self._request, self._compressor = request, compressor
        self._tools, self._sizes = counts(request).tools, counts(request).turns
        self._room = room - self._tools
        self._history = TurnHistory(request, self._sizes, self._room)
        self._summary_tokens = int(min(self._history.room * SUMMARY_SHARE, MAX_SUMMARY_TOKENS))

    async def trim(self, *, summarizing: bool) -> TrimmedPrompt:
        """The gentlest trim that fits or, if none does, the hardest."""
        has_budget = self._room < math.inf  # with none, documents are always compressed
        if has_budget and sum(self._sizes) <= self._room:
            return await self._trimmed(0, [], None, self._room)
        documents = await self._documents(forced=False)
        least = documents.least if documents else self._sizes
        room = self._room - (self._summary_tokens if summarizing and sum(least) > self._room else 0)
        pinned, cut = await off_loop(self._request, self._cut, least, room)
        if cut is not None:
            trimmed = await self._trimmed(cut, pinned, documents, room)
            if trimmed.tokens <= trimmed.room:
                return trimmed
        forced = await self._documents(forced=True)
        return await self._trimmed(self._history.last_step, [], forced, self._room)

    def _cut(self, least: Sequence[float], room: float) -> tuple[list[int], int | None]:
        """The turns to keep in any case, and the earliest cut that fits."""
        pinned = self._marked_for_caching()
        cut = self._history.earliest_cut(least, room, pinned)
        return ([], self._history.earliest_cut(least, room)) if cut is None else (pinned, cut)

    async def _trimmed(
        self, cut: int, pinned: list[int], documents: "CompressibleTurns | None", room: float
    ) -> TrimmedPrompt:
        kept = self._history.kept(cut, pinned)
        texts = await documents.compressed(kept, room) if documents else {}
        return await off_loop(self._request, self._edited, cut, kept, texts)

    def _edited(self, cut: int, kept: set[int], texts: dict[JsonPath, str]) -> TrimmedPrompt:
        request, history = self._request, self._history
        texts = {path: text for path, text in texts.items() if text != value_at(request.body, path)}
        saved = sum(counts(request).passages[path] - text_tokens(text) for path, text in texts.items())
        return TrimmedPrompt(
            original=request,
            request=history.keeping_only(with_values(request, texts) if texts else request, kept),
            tokens=self._tools + sum(self._sizes[at] for at in kept) - saved,
            room=self._tools + self._room,
            kept=kept,
            texts=texts,
            cuts=[*(earlier for earlier in history.cuts if earlier < cut), cut],
            next_cut=next((later for later in history.cuts if later > cut), None),
            summary_tokens=self._summary_tokens,
        )

    async def _documents(self, *, forced: bool) -> "CompressibleTurns | None":
        if self._compressor is None:
            return None
        return await self._compressor.documents(self._request, self._room, forced=forced)

    def _marked_for_caching(self) -> list[int]:
        """The user's messages that have a cache breakpoint: the client means to ask about them again."""
        indexes = {index for index, _ in marks(self._request)}
        turns = outline(self._request).turns
        return [at for at, turn in enumerate(turns) if turn.role == "user" and turn.index in indexes]
