"""The similar cache: look a question up, serve what the evidence allows, and learn from every miss."""

import asyncio
import hashlib
import logging
import time
from collections import OrderedDict
from typing import cast

from msgspec import Struct

from headstart.cache.entry import Entry
from headstart.cache.keys import Keys
from headstart.cache.shelf import Shelf
from headstart.cache.similar.index import Match, Question, Vector, packed
from headstart.cache.similar.judge import Judge, gist
from headstart.cache.similar.memory import Memory
from headstart.cache.similar.turns import NewestFirst
from headstart.cache.similar.wording import conflict
from headstart.config.cache import Similar
from headstart.core.errors import CallError
from headstart.core.events import ToolCall, text_of
from headstart.core.request import Request
from headstart.core.services import Services
from headstart.wire.edit import with_values
from headstart.wire.outline import Passage, outline

log = logging.getLogger(__name__)

PATIENCE = 0.009  # seconds from a call's arrival here; with the timer's rounding, a miss loses under 10 ms
MAX_QUESTION = 1000  # characters; the embedding model would not read all of a longer one
RELATED = 0.5  # a question further than this from every other is new, whatever its margin
MAX_PENDING = 1024  # lookups and comparisons; past that, calls go by unseen
_MAX_WAITING = 128  # lookups; older ones are dropped
_SEARCHED_IN_PLACE = 8192  # questions: about half a millisecond, which is less than a thread would add
_KNOWN_SCOPES = 4096
_SAVE_SECONDS = 10
_RETRY_SECONDS = 60
_TOOL_CALL = 0  # the group of answers that call tools: they are rivals, and are never served


class Found(Struct):
    vector: Vector
    match: Match | None
    servable: bool  # if the evidence allows its score


class Probe(Struct):
    scope: int
    question: str
    call: str
    lookup: asyncio.Task[Found]


class SimilarCache:
    _memory: Memory

    def __init__(self, name: str, settings: Similar, keys: Keys, shelf: Shelf, services: Services) -> None:
        self._settings, self._keys, self._shelf, self._services = settings, keys, shelf, services
        self._judge = Judge(services.embedder, services.calls, settings.judge)
        self._scopes: OrderedDict[int, None] = OrderedDict()
        self._pending: set[asyncio.Task[object]] = set()
        self._turns = NewestFirst(_MAX_WAITING)
        self._ready = asyncio.Event()
        services.tasks.spawn(self._start(name))

    def probe(self, request: Request) -> Probe | None:
        """Begin the lookup, for a request that can take part. It runs on while the provider answers."""
        passage = _question(request)
        if passage is None or request.call.record.purpose or len(self._pending) >= MAX_PENDING:
            return None
        rest = with_values(request, {passage.path: ""}).body
        scope = int(self._keys.of_body(request, rest, request.caller)[:15], 16)
        if not self._seen_before(scope):
            return None
        lookup = cast("asyncio.Task[Found]", self._services.tasks.spawn(self._look_up(scope, passage.text)))
        self._track(lookup)
        return Probe(scope, passage.text, request.call.record.id, lookup)

    async def answer(self, probe: Probe, request: Request, began: float) -> Entry | None:
        if not self._ready.is_set():
            return None
        lessons = self._memory.lessons(probe.scope)
        # While nothing could be served, the only reason to wait is to let learning catch up.
        if (lessons is None or lessons.evidence.cutoff is None) and not self._turns.behind:
            return None
        await asyncio.wait([probe.lookup], timeout=began + PATIENCE - self._services.clock())
        if not lessons or not probe.lookup.done() or probe.lookup.cancelled() or probe.lookup.exception():
            return None
        found, evidence = probe.lookup.result(), lessons.evidence
        if not (found.servable and found.match and evidence.allows(found.match.score)):
            return None
        if evidence.suspicious or self._services.random.random() < self._settings.audit:
            if note := request.call.record.caching:
                note.audited = True
            return None
        return await self._shelf.get(found.match.nearest.key)

    def learn(self, probe: Probe, fresh: Entry) -> None:
        self._track(self._services.tasks.spawn(self._learn(probe, fresh)))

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
                log.warning("route %s has no similar cache for now: %s", name, error)
                await asyncio.sleep(_RETRY_SECONDS)
        self._memory = Memory(name, self._settings, dimensions, self._shelf, self._services.store)
        await self._memory.restore()
        tasks.every(_SAVE_SECONDS, self._memory.save)
        tasks.on_close(self._memory.save)
        self._ready.set()

    def _seen_before(self, scope: int) -> bool:
        """Most histories occur once, and embedding their questions would be wasted."""
        seen = scope in self._scopes or (self._ready.is_set() and self._memory.lessons(scope) is not None)
        self._scopes[scope] = None
        self._scopes.move_to_end(scope)
        if len(self._scopes) > _KNOWN_SCOPES:
            self._scopes.popitem(last=False)
        return seen

    def _track(self, task: asyncio.Task[object]) -> None:
        self._pending.add(task)
        task.add_done_callback(self._pending.discard)

    async def _look_up(self, scope: int, question: str) -> Found:
        async with self._turns.turn():
            await self._ready.wait()
            vector = (await self._services.embedder.embed([question]))[0]
        lessons = self._memory.lessons(scope)
        since = max(self._shelf.oldest, lessons.since if lessons else 0.0)
        index = self._memory.index
        if len(index) <= _SEARCHED_IN_PLACE:
            match = index.match(vector, scope, since)
        else:
            match = await asyncio.to_thread(index.match, vector, scope, since)
        return Found(vector, match, match is not None and _servable(question, match))

    async def _learn(self, probe: Probe, fresh: Entry) -> None:
        found, said = await probe.lookup, _text(fresh)
        group = _TOOL_CALL if said is None else _digest(gist(said))
        if (match := found.match) and match.similarity >= RELATED:
            agreed = await self._agrees(probe, match.nearest, said)
            if agreed is not None and found.servable and match.nearest.key != fresh.key:
                self._memory.compare(probe.scope, match.score, agreed, time.time())
            if agreed:
                group = match.nearest.group
            elif match.rival and await self._agrees(probe, match.rival, said):
                group = match.rival.group
        question = Question(fresh.key, probe.scope, group, fresh.asked, probe.question, packed(found.vector))
        self._memory.remember(question)

    async def _agrees(self, probe: Probe, earlier: Question, said: str | None) -> bool | None:
        """None where the earlier answer is gone."""
        entry = await self._shelf.get(earlier.key)
        if entry is None:
            self._memory.index.remove(earlier.key)
            return None
        cached = _text(entry)
        if cached is None or said is None:
            return False
        return await self._judge.agree(probe.question, cached, said, probe.call)


def _question(request: Request) -> Passage | None:
    turns = outline(request).turns
    if (
        not turns
        or turns[-1].role != "user"
        or not turns[-1].passages
        or request.body.get("n") not in (None, 1)
    ):
        return None
    passage = turns[-1].passages[-1]
    return passage if 0 < len(passage.text) <= MAX_QUESTION else None


def _servable(question: str, match: Match) -> bool:
    nearest = match.nearest
    return (
        match.similarity >= RELATED and nearest.group != _TOOL_CALL and not conflict(question, nearest.text)
    )


def _text(entry: Entry) -> str | None:
    """None for an answer that calls a tool, or has no text."""
    batch = entry.batch()
    return None if any(isinstance(event, ToolCall) for event in batch.events) else text_of([batch]) or None


def _digest(text: str) -> int:
    return int(hashlib.sha256(text.encode()).hexdigest()[:15], 16)
