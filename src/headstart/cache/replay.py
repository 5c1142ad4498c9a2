"""Serving a stored answer."""

from headstart.cache.entry import Entry
from headstart.core.events import Batch, Start
from headstart.core.handler import Answer, only
from headstart.core.notes.cache import CacheNote, Layer
from headstart.core.request import Request
from headstart.core.services import Store
from headstart.wire.answers import with_fresh_id
from headstart.wire.ties import wants_storing

_ID_SPACE = "cache-response-ids"
_ID_TTL = 30 * 86400  # as long as OpenAI keeps a response
_ID_BYTES = 64 << 20


class Replays:
    """A Responses client may continue from a hit's fresh id, so the provider's own is kept for it."""

    def __init__(self, store: Store) -> None:
        self._store = store
        store.bound(_ID_SPACE, _ID_BYTES)

    def replay(self, request: Request, entry: Entry, layer: Layer, wasted_usd: float = 0.0) -> Answer:
        call, record = request.call, request.call.record
        record.cache, record.target = "similar" if layer == "similar" else "hit", entry.target
        saved_ms = max(entry.took_ms - call.elapsed_ms(), 0.0)
        record.caching = CacheNote(layer, saved_ms, entry.cost_usd - wasted_usd, entry.key, entry.call)
        call.reply_headers += entry.reply_headers
        stored = entry.batch()
        theirs = _id_of(stored)
        fresh = with_fresh_id(stored)
        if request.api == entry.api and wants_storing(request):
            self._store.put(_ID_SPACE, f"{request.caller}/{_id_of(fresh)}", theirs.encode(), _ID_TTL)
        return only(fresh)

    async def with_providers_id(self, request: Request) -> Request:
        """The request itself, unless it continues from a hit."""
        if not isinstance(previous := request.body.get("previous_response_id"), str):
            return request
        theirs = await self._store.get(_ID_SPACE, f"{request.caller}/{previous}")
        return request.edited(request.body | {"previous_response_id": theirs.decode()}) if theirs else request


def _id_of(batch: Batch) -> str:
    return next((event.id for event in batch.events if isinstance(event, Start)), "")
