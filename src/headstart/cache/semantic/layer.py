"""The semantic cache's flow: look a question up, serve a match that is safe, and learn from each miss."""

import asyncio
import hashlib
import logging
import time
from collections.abc import Coroutine
from functools import partial
from typing import TypeVar

from msgspec import Struct

from headstart.cache.exact import CachedAnswer, ExactCache
from headstart.cache.key import CacheControl, CacheKeys
from headstart.cache.semantic.evidence import Evidence, least_comparisons
from headstart.cache.semantic.index import IndexedQuestion, Match, Vector, packed
from headstart.cache.semantic.judge import Judge, conflict, gist
from headstart.cache.semantic.semaphore import NewestFirst
from headstart.cache.semantic.state import SemanticState, questions_space
from headstart.config.route import Similar
from headstart.core.errors import CallError
from headstart.core.events import ToolCall, text_of
from headstart.core.log_once import ONCE
from headstart.core.lru import LRU
from headstart.core.record import CallRecord
from headstart.core.request import Request, off_loop
from headstart.core.services import Services
from headstart.embedding.local import QUERY_THREADS
from headstart.prompt.edit import with_values
from headstart.prompt.origin import Origin
from headstart.prompt.outline import Passage, outline

log = logging.getLogger(__name__)

T = TypeVar("T")

MAX_WAIT = 0.008  # seconds from a call's arrival here; with a timer's lateness, a miss loses under 10 ms
MAX_QUESTION = 1000  # characters; the embedding model would not read all of a longer one
RELATED = 0.5  # a question further than this from every other is new, whatever its margin
MAX_PENDING = 4096  # lookups and comparisons; past that, calls go by unseen
_MAX_QUEUED = 1024  # lookups, which are learned from once a burst is over; older ones are dropped
_SEARCHED_ON_LOOP = 8192  # questions: about half a millisecond, which is less than a thread would add
_KNOWN_SCOPES = 4096
_SAVE_SECONDS = 10
_RETRY_SECONDS = 60
_TOOL_CALL = 0  # the group of answers that call tools: they are rivals, and are never served


class Found(Struct):
    vector: Vector
    match: Match | None
    servable: bool  # the match is near enough, agrees in numbers and negation, and calls no tool
    entry: CachedAnswer | None  # the match's answer, if the evidence allows its score too


class Lookup(Struct):
    """One request's search of the semantic cache, which runs in a task of its own."""

    cache: "SemanticCache"
    record: CallRecord
    origin: Origin
    allowed: CacheControl
    scope: int
    question: str
    task: asyncio.Task[Found]

    async def wait_briefly(self, began: float, now: float) -> None:
        # While nothing could be served, the only reason to wait is to let learning catch up.
        if self.cache.evidence(self.scope) or self.cache.behind:
            await asyncio.wait([self.task], timeout=began + MAX_WAIT - now)

    @property
    def may_yet_hit(self) -> bool:
        return not self.task.done() and self.cache.evidence(self.scope) is not None

    def hit(self) -> CachedAnswer | None:
        """What has been found by now, unless that is held back for an audit."""
        task, evidence = self.task, self.cache.evidence(self.scope)
        if evidence is None or not task.done() or task.cancelled() or task.exception():
            return None
        found = task.result()
        if not (found.match and evidence.allows(found.match.score) and self.allowed.accept(found.entry)):
            return None
        if evidence.suspicious or self.cache.picks_for_audit():
            if note := self.record.caching:
                note.audited = True
            return None
        return found.entry


class SemanticCache:
    """Finds a route's cached answer to a question that is worded differently but means the same."""

    _state: SemanticState  # once the embedding model is ready

    def __init__(
        self, name: str, settings: Similar, keys: CacheKeys, answers: ExactCache, services: Services
    ) -> None:
        self._settings, self._keys, self._answers, self._services = settings, keys, answers, services
        self._judge = Judge(services.embedder, services.calls, settings.judge)
        self._scopes: LRU[int, bool] = LRU(_KNOWN_SCOPES)
        self._pending: set[asyncio.Task[object]] = set()
        self._embedding = NewestFirst(QUERY_THREADS, _MAX_QUEUED)
        self._ready, self._least = asyncio.Event(), least_comparisons(settings.max_wrong)
        answers.indexes.add(questions_space(name))
        services.tasks.spawn(self._start(name))

    async def look_up(self, request: Request, allowed: CacheControl) -> Lookup | None:
        """Begin the lookup, for a request that can take part."""
        passage, record = _question(request), request.call.record
        if passage is None or request.call.options.internal or len(self._pending) >= MAX_PENDING:
            return None
        rest = with_values(request, {passage.path: ""}).body
        scope = _as_int64(await off_loop(request, self._keys.of_body, request, rest, request.caller))
        if not self._seen_before(scope):
            return None
        if record.caching:
            state = self._state.of_scope(scope) if self._ready.is_set() else None
            record.caching.learned = state.evidence.progress if state else (0, self._least)
        task = self._spawn(self._find(scope, passage.text))
        return Lookup(self, record, Origin.of(request), allowed, scope, passage.text, task)

    def learn(self, lookup: Lookup, fresh: CachedAnswer) -> None:
        """However late the lookup is."""
        self._spawn(self._learn(lookup, fresh.key, fresh.asked, _text(fresh)))

    def evidence(self, scope: int) -> Evidence | None:
        """The scope's evidence, once there is enough to serve anything."""
        state = self._state.of_scope(scope) if self._ready.is_set() else None
        return state.evidence if state and state.evidence.cutoff is not None else None

    @property
    def behind(self) -> bool:
        return self._ready.is_set() and self._embedding.has_waiters

    def picks_for_audit(self) -> bool:
        return self._services.random.random() < self._settings.audit

    async def settled(self) -> None:
        """Wait until all that has been answered so far has been learned from."""
        await self._ready.wait()
        while self._pending:
            await asyncio.wait(self._pending)

    async def _start(self, name: str) -> None:
        embedder, tasks = self._services.embedder, self._services.tasks
        while True:
            try:
                dimensions = (await embedder.embed(["warm"])).shape[1]
                break
            except CallError as error:
                log.warning("route %s has no similar cache for now: %s", name, error, extra=ONCE)
                await asyncio.sleep(_RETRY_SECONDS)
        make = partial(SemanticState, name, self._settings, dimensions, self._answers, self._services.store)
        self._state = self._services.state.keep("similar", self._answers, make)  # as long as its answers are
        if not self._state.restored:
            await self._state.restore()
        tasks.every(_SAVE_SECONDS, self._state.save)
        tasks.on_close(self._state.save)
        self._ready.set()

    def _seen_before(self, scope: int) -> bool:
        """Most histories occur once, and embedding their questions would be wasted."""
        seen = bool(self._scopes.get(scope) or self.evidence(scope))
        self._scopes.put(scope, True)
        return seen

    def _spawn(self, work: Coroutine[object, object, T]) -> asyncio.Task[T]:
        task = self._services.tasks.spawn(work)
        self._pending.add(task)
        task.add_done_callback(self._pending.discard)
        return task

    async def _find(self, scope: int, question: str) -> Found:
        async with self._embedding:
            await self._ready.wait()
            [vector] = await self._services.embedder.embed([question])
        state = self._state.of_scope(scope)
        since = max(self._answers.oldest, state.since if state else 0.0)
        index = self._state.index
        if len(index) <= _SEARCHED_ON_LOOP:
            match = index.match(vector, scope, since)
        else:
            match = await asyncio.to_thread(index.match, vector, scope, since)
        if match is None or not _servable(question, match):
            return Found(vector, match, servable=False, entry=None)
        allowed = state and state.evidence.allows(match.score)
        entry = await self._answers.get(match.nearest.key) if allowed else None
        return Found(vector, match, servable=True, entry=entry)

    async def _learn(self, lookup: Lookup, key: str, asked: float, fresh: str | None) -> None:
        found = await lookup.task
        group = _group_of(fresh)
        if (match := found.match) and match.similarity >= RELATED:
            agreed = await self._agrees(lookup, match.nearest, fresh)
            if agreed is not None and found.servable and match.nearest.key != key:
                self._state.compare(lookup.scope, match.score, agreed, time.time())
            if agreed:
                group = match.nearest.group
            elif match.rival and await self._agrees(lookup, match.rival, fresh):
                group = match.rival.group
        self._state.remember(
            IndexedQuestion(key, lookup.scope, group, asked, lookup.question, packed(found.vector))
        )

    async def _agrees(self, lookup: Lookup, earlier: IndexedQuestion, fresh: str | None) -> bool | None:
        """None where the earlier answer is gone, or the judge could not be asked."""
        entry = await self._answers.get(earlier.key)
        if entry is None:
            self._state.index.remove(earlier.key)
            return None
        cached = _text(entry)
        if cached is None or fresh is None:
            return False
        return await self._judge.agree(lookup.question, cached, fresh, lookup.origin)


def _question(request: Request) -> Passage | None:
    turns, one_answer = outline(request).turns, request.body.get("n") in (None, 1)
    if not (one_answer and turns and turns[-1].role == "user" and turns[-1].passages):
        return None
    passage = turns[-1].passages[-1]
    return passage if 0 < len(passage.text) <= MAX_QUESTION else None


def _servable(question: str, match: Match) -> bool:
    if match.similarity < RELATED or match.nearest.group == _TOOL_CALL:
        return False
    return not conflict(question, match.nearest.text)


def _text(entry: CachedAnswer) -> str | None:
    """None for an answer that calls a tool, or has no text."""
    frames = entry.frames()
    return None if any(isinstance(event, ToolCall) for event in frames.events) else text_of([frames]) or None


def _group_of(answer: str | None) -> int:
    return _TOOL_CALL if answer is None else _as_int64(hashlib.sha256(gist(answer).encode()).hexdigest())


def _as_int64(hex_digest: str) -> int:
    return int(hex_digest[:15], 16)
