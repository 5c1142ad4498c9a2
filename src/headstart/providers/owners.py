"""Which target began each conversation that cannot move: kept here, and in the store for other workers."""

import hashlib
from collections import OrderedDict

from headstart.core.events import Batch, Signature, Start, ToolCall
from headstart.core.handler import Answer
from headstart.core.services import Services
from headstart.core.types import Api
from headstart.wire.ties import signature_key

_SPACE = "owners.v1"
_KEPT_FOR = 30 * 86_400  # seconds; as long as OpenAI stores a response
_MOST_BYTES = 64 << 20
_MOST_IN_MEMORY = 10_000


class Owners:
    def __init__(self, services: Services) -> None:
        self._store, self._salt = services.store, services.salt
        self._recent: OrderedDict[str, str] = OrderedDict()
        self._store.bound(_SPACE, _MOST_BYTES)

    async def of(self, key: str) -> str | None:
        """The target's name, unless the conversation began somewhere else or too long ago."""
        digest = self._digest(key)
        if owner := self._recent.get(digest):
            return owner
        stored = await self._store.get(_SPACE, digest)
        return stored.decode() if stored else None

    def remember(self, key: str, target: str) -> None:
        digest = self._digest(key)
        self._recent[digest] = target
        if len(self._recent) > _MOST_IN_MEMORY:
            self._recent.popitem(last=False)
        self._store.put(_SPACE, digest, target.encode(), _KEPT_FOR)

    def _digest(self, key: str) -> str:
        return hashlib.sha256(self._salt + key.encode(errors="replace")).hexdigest()[:32]


class WatchedAnswer:
    """Notes what in an answer a later request could be tied by, before the client can have seen it."""

    def __init__(self, answer: Answer, owners: Owners, target: str, api: Api, stored: bool) -> None:
        self._answer, self._owners, self._target = answer, owners, target
        self._kinds: tuple[type, ...] = (Signature,)
        if api == "responses":
            self._kinds = (ToolCall, Start) if stored else (ToolCall,)

    def __aiter__(self) -> "WatchedAnswer":
        return self

    async def __anext__(self) -> Batch:
        batch = await anext(self._answer)
        for event in batch.events:
            if type(event) in self._kinds and (key := _key(event)):
                self._owners.remember(key, self._target)
        return batch


def _key(event: object) -> str:
    if isinstance(event, Signature):
        return signature_key(event)
    return event.id if isinstance(event, Start | ToolCall) else ""
