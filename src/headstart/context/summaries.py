"""Summarizes the history that a context budget drops, in the background, before a call needs it."""

import hashlib
import logging
from collections.abc import Sequence
from typing import Literal

from headstart.context.history import prefix_keys
from headstart.context.trim import TrimmedPrompt
from headstart.core import long_text
from headstart.core.errors import CallError, RateLimited
from headstart.core.events import text_of
from headstart.core.handler import collect
from headstart.core.log_once import ONCE
from headstart.core.lru import LRU
from headstart.core.request import Request
from headstart.core.services import Services
from headstart.prompt.edit import with_values
from headstart.prompt.origin import Origin
from headstart.prompt.outline import Turn, messages_key, outline
from headstart.prompt.tokens import CHARS_PER_TOKEN, TURN_TOKENS, text_tokens

log = logging.getLogger(__name__)

SPACE = "summaries-v1"
KEEP_SECONDS = 24 * 3600
RETRY_SECONDS = 60
WRITE_AHEAD_FROM = 0.7  # of the budget: a conversation this full will soon be cut
MAX_WRITERS = 16
MAX_READS = 8  # calls for one summary; of a longer backlog, the start and the end are read
MIN_READ_TOKENS = 2000  # that one call reads, however small the budget
THINKING_TOKENS = 4096
REMEMBERED_CHARS = 8 << 20
REMEMBERED_FAILURES = 1000
STORED_BYTES = 64 << 20

_HEADING = "Summary so far:\n"
_REPLY = "Noted."
_FRAME_TOKENS = text_tokens(_HEADING) + text_tokens(_REPLY) + 2 * TURN_TOKENS
_INSTRUCTION = (
    "Summarize this conversation in at most {words} words, for an assistant that must continue it. "
    "Keep names, numbers, decisions and open requests. Reply with the summary alone."
)


class Summaries:
    """Writes, stores and inserts one route's summaries. A call never waits for one to be written."""

    def __init__(self, route: str, budget: int, services: Services) -> None:
        self._route, self._services = route, services
        self._read_chars = max(budget, MIN_READ_TOKENS) * CHARS_PER_TOKEN
        self._known: LRU[str, str] = LRU(REMEMBERED_CHARS)
        self._failed_at: LRU[str, float] = LRU(REMEMBERED_FAILURES)
        self._writing: set[str] = set()
        services.store.bound(SPACE, STORED_BYTES)

    async def add_to(self, trimmed: TrimmedPrompt) -> Literal["used", "pending"] | None:
        """Insert the summary of the dropped turns or, while that is being written, the previous one."""
        if not trimmed.cuts[-1]:
            return None
        covered, summary = await self._latest(trimmed.original, trimmed.cuts[-2:])
        _insert(trimmed, summary)
        return "used" if covered == trimmed.cuts[-1] else "pending"

    def write_ahead(self, trimmed: TrimmedPrompt, model: str) -> None:
        """Start writing the summary that the conversation lacks, or will need at its next cut."""
        request, cuts = trimmed.original, trimmed.cuts
        lacks_one = cuts[-1] and not self._known.get(self._key(request, cuts[-1]))
        if not lacks_one:
            if trimmed.next_cut is None or trimmed.tokens < WRITE_AHEAD_FROM * trimmed.room:
                return
            cuts = [*cuts, trimmed.next_cut]
        key = self._key(request, cuts[-1])
        failed_at = self._failed_at.get(key)
        just_failed = failed_at is not None and self._services.clock() < failed_at + RETRY_SECONDS
        busy = key in self._writing or len(self._writing) >= MAX_WRITERS
        if trimmed.summary_tokens > _FRAME_TOKENS and not (just_failed or busy or self._known.get(key)):
            self._writing.add(key)
            self._services.tasks.spawn(self._write(key, request, cuts, model, trimmed.summary_tokens))

    async def _latest(self, request: Request, cuts: Sequence[int]) -> tuple[int, str]:
        """The last of `cuts` that has a summary of all before it, and that summary; else 0 and ""."""
        for cut in reversed(cuts):
            if cut and (summary := await self._get(self._key(request, cut))):
                return cut, summary
        return 0, ""

    async def _write(self, key: str, request: Request, cuts: Sequence[int], model: str, tokens: int) -> None:
        try:
            covered, summary = await self._latest(request, cuts[-MAX_READS:])
            if covered == cuts[-1]:
                return
            for transcript in self._transcripts(outline(request).turns[covered : cuts[-1]]):
                earlier = f"Summary of the earlier part:\n{summary}\n\n" if summary else ""
                summary = await self._summarize(request, model, earlier + transcript, tokens)
            self._known.put(key, summary, len(summary))
            self._services.store.put(SPACE, key, summary.encode(), KEEP_SECONDS)
        except RateLimited as error:  # it made way for an interactive call; the next turn tries again
            log.debug("route %s: the summary has to wait: %s", self._route, error.for_log)
        except CallError as error:
            log.warning("route %s: %s wrote no summary: %s", self._route, model, error.for_log, extra=ONCE)
            self._failed_at.put(key, self._services.clock())
        finally:
            self._writing.discard(key)

    async def _summarize(self, request: Request, model: str, text: str, tokens: int) -> str:
        prompt = f"{text}\n\n{_INSTRUCTION.format(words=max(tokens // 2, 10))}"
        calls = self._services.calls
        for limit in (tokens, tokens + THINKING_TOKENS):  # a reasoning model spends the first on thinking
            body = {"model": model, "messages": [{"role": "user", "content": prompt}], "max_tokens": limit}
            call = Origin.of(request).child(calls, body, "summary")
            if summary := text_of(await collect(calls, call)).strip():
                return summary
        raise CallError("its answer was empty")

    def _transcripts(self, turns: Sequence[Turn]) -> list[str]:
        size = self._read_chars
        said = [("\n", turn.role, ": ", turn.text, turn.other) for turn in turns if turn.role != "system"]
        text = long_text.join([piece for pieces in said for piece in pieces][1:])
        if len(text) > MAX_READS * size:
            text = text[:size] + text[-(MAX_READS - 1) * size :]
        return [text[at : at + size] for at in range(0, len(text), size)]

    async def _get(self, key: str) -> str | None:
        summary = self._known.get(key)
        if summary is None and (stored := await self._services.store.get(SPACE, key)):
            summary = stored.decode()
            self._known.put(key, summary, len(summary))
        return summary

    def _key(self, request: Request, cut: int) -> str:
        named = f"{self._route}\0{prefix_keys(request)[cut - 1]}"
        return hashlib.sha256(self._services.salt + named.encode()).hexdigest()


def _insert(trimmed: TrimmedPrompt, summary: str) -> None:
    """Add the summary as an opening exchange: users' words have no place in a system prompt."""
    space = min(trimmed.summary_tokens, trimmed.room - trimmed.tokens) - _FRAME_TOKENS
    while summary and text_tokens(summary) > space:
        summary = summary[: len(summary) * 9 // 10]
    request, key = trimmed.request, messages_key(trimmed.request.api)
    first = next((turn.index for turn in outline(request).turns if turn.role != "system"), None)
    if summary and first is not None:
        exchange = [{"role": "user", "content": _HEADING + summary}, {"role": "assistant", "content": _REPLY}]
        messages = request.body[key]
        trimmed.request = with_values(request, {(key,): [*messages[:first], *exchange, *messages[first:]]})
        trimmed.tokens += text_tokens(summary) + _FRAME_TOKENS
