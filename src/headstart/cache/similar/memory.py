"""What a route's similar cache has learned, and its copy in the store."""

import asyncio
from collections import OrderedDict

import msgspec
import numpy as np
from msgspec import Struct

from headstart.cache.shelf import Shelf, decoded
from headstart.cache.similar.evidence import Evidence
from headstart.cache.similar.index import Index, Question
from headstart.config.cache import Similar
from headstart.core.services import Store

MAX_SCOPES = 256  # with evidence; the least recently used is forgotten
_QUESTION_BYTES = 1024  # allowed in the store, on average
_EVIDENCE_TTL = 30 * 86400


class _StoredEvidence(Struct, array_like=True, tag=1):  # the tag is the format's version
    scope: int
    since: float
    rows: bytes


class Lessons(Struct):
    """Of one scope. Evidence is not pooled: what is safe under one system prompt says nothing of another."""

    evidence: Evidence
    since: float  # questions asked before this are not matched


class Memory:
    def __init__(self, route: str, settings: Similar, dimensions: int, shelf: Shelf, store: Store) -> None:
        self._settings, self._dimensions, self._shelf, self._store = settings, dimensions, shelf, store
        self._questions, self._evidence = f"similar/{route}", f"similar-evidence/{route}"
        self._lessons: OrderedDict[int, Lessons] = OrderedDict()
        self._unsaved: set[int] = set()
        self.index = Index(settings.max_entries, dimensions)
        shelf.indexes.append(self._questions)
        store.bound(self._questions, settings.max_entries * _QUESTION_BYTES)

    def lessons(self, scope: int) -> Lessons | None:
        lessons = self._lessons.get(scope)
        return lessons if lessons and lessons.since >= self._shelf.purged else None

    def remember(self, question: Question) -> None:
        self.index.add(question)
        if question.asked > self._shelf.oldest:
            self._store.put(self._questions, question.key, msgspec.msgpack.encode(question), self._shelf.ttl)

    def compare(self, scope: int, score: float, agreed: bool, now: float) -> None:
        lessons = self.lessons(scope) or self._begin(scope, self._shelf.purged)
        lessons.evidence.add(score, agreed)
        if lessons.evidence.refuted:
            self._begin(scope, now)
        self._lessons.move_to_end(scope)
        self._unsaved.add(scope)

    async def restore(self) -> None:
        questions, evidence = (
            await self._store.items(self._questions),
            await self._store.items(self._evidence),
        )
        await asyncio.to_thread(
            self._load, [value for _, value in questions], [value for _, value in evidence]
        )

    async def save(self) -> None:
        while self._unsaved:
            scope = self._unsaved.pop()
            if lessons := self.lessons(scope):
                stored = _StoredEvidence(scope, lessons.since, lessons.evidence.rows().tobytes())
                self._store.put(self._evidence, str(scope), msgspec.msgpack.encode(stored), _EVIDENCE_TTL)

    def _load(self, questions: list[bytes], evidence: list[bytes]) -> None:
        readable = [question for value in questions if (question := decoded(value, Question))]
        for question in sorted(readable, key=lambda question: question.asked):
            if len(question.vector) == self._dimensions:
                self.index.add(question)
        for stored in filter(None, [decoded(value, _StoredEvidence) for value in evidence]):
            self._begin(stored.scope, stored.since, stored.rows)

    def _begin(self, scope: int, since: float, rows: bytes = b"") -> Lessons:
        table = np.frombuffer(rows, np.float32).reshape(-1, 2)
        lessons = self._lessons[scope] = Lessons(Evidence(self._settings.max_wrong, table), since)
        if len(self._lessons) > MAX_SCOPES:
            self._lessons.popitem(last=False)
        return lessons
