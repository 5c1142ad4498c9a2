"""The similar cache: look a question up, serve what the evidence allows, and learn from every miss."""

import asyncio
import hashlib
import logging
import time
from typing import cast

from msgspec import Struct

from headstart.cache.entry import Entry
from headstart.cache.keys import Keys
from headstart.cache.shelf import Shelf
from headstart.cache.similar.evidence import Evidence
from headstart.cache.similar.index import Match, Question, Vector, packed
from headstart.cache.similar.judge import Judge, gist
from headstart.cache.similar.memory import Memory
from headstart.cache.similar.turns import NewestFirst
from headstart.cache.similar.wording import conflict
from headstart.config.cache import Similar
from headstart.core.errors import CallError
from headstart.core.events import ToolCall, text_of
from headstart.core.recent import Recent
from headstart.core.request import Request
from headstart.core.services import Services
from headstart.wire.edit import with_values
from headstart.wire.outline import Passage, outline

log = logging.getLogger(__name__)

PATIENCE = 0.009  # seconds from a call's arrival here; with the timer's rounding, a miss loses under 10 ms
MAX_QUESTION = 1000  # characters; the embedding model would not read all of a longer one
RELATED = 0.5  # a question further than this from every other is new, whatever its margin
MAX_PENDING = 4096  # lookups and comparisons; past that, calls go by unseen
_MAX_WAITING = 1024  # lookups, which are learned from once a burst is over; older ones are dropped
_SEARCHED_IN_PLACE = 8192  # questions: about half a millisecond, which is less than a thread would add
_KNOWN_SCOPES = 4096
_SAVE_SECONDS = 10
_RETRY_SECONDS = 60
_TOOL_CALL = 0  # the group of answers that call tools: they are rivals, and are never served


class Found(Struct):
    vector: Vector
    match: Match | None
    servable: bool  # if the evidence allows its score
    entry: Entry | None  # the nearest question's answer, where it does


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
        self._scopes: Recent[int, bool] = Recent(_KNOWN_SCOPES)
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

    async def wait_briefly(self, probe: Probe, began: float) -> None:
        # While nothing could be served, the only reason to wait is to let learning catch up.
        if self._trusted(probe.scope) or (self._ready.is_set() and self._turns.behind):
            await asyncio.wait([probe.lookup], timeout=began + PATIENCE - self._services.clock())

    def may_yet_answer(self, probe: Probe) -> bool:
        return not probe.lookup.done() and self._trusted(probe.scope) is not None

    def answer(self, probe: Probe, request: Request) -> Entry | None:
        """What the lookup has found by now, unless that is held back for an audit."""
        lookup, evidence = probe.lookup, self._trusted(probe.scope)
        if evidence is None or not lookup.done() or lookup.cancelled() or lookup.exception():
            return None
        found = lookup.result()
        if not (found.entry and found.match and evidence.allows(found.match.score)):
            return None
        if evidence.suspicious or self._services.random.random() < self._settings.audit:
            if note := request.call.record.caching:
                note.audited = True
            return None
        return found.entry

    def learn(self, probe: Probe, fresh: Entry) -> None:
        """However late the lookup is."""
        self._track(self._services.tasks.spawn(self._learn(probe, fresh.key, fresh.asked, _text(fresh))))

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

    def _trusted(self, scope: int) -> Evidence | None:
        """The scope's evidence, once there is enough to serve anything."""
        lessons = self._memory.lessons(scope) if self._ready.is_set() else None
        return lessons.evidence if lessons and lessons.evidence.cutoff is not None else None

    def _seen_before(self, scope: int) -> bool:
        """Most histories occur once, and embedding their questions would be wasted."""
        seen = bool(self._scopes.get(scope) or self._trusted(scope))
        self._scopes.put(scope, True)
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
        if match is None or not _servable(question, match):
            return Found(vector, match, servable=False, entry=None)
        allowed = lessons and lessons.evidence.allows(match.score)
        entry = await self._shelf.get(match.nearest.key) if allowed else None
        return Found(vector, match, servable=True, entry=entry)

    async def _learn(self, probe: Probe, key: str, asked: float, said: str | None) -> None:
        found = await probe.lookup
        group = _TOOL_CALL if said is None else _digest(gist(said))
        if (match := found.match) and match.similarity >= RELATED:
            agreed = await self._agrees(probe, match.nearest, said)
            if agreed is not None and found.servable and match.nearest.key != key:
                self._memory.compare(probe.scope, match.score, agreed, time.time())
            if agreed:
                group = match.nearest.group
            elif match.rival and await self._agrees(probe, match.rival, said):
                group = match.rival.group
        self._memory.remember(Question(key, probe.scope, group, asked, probe.question, packed(found.vector)))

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
