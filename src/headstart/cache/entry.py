"""A stored answer: the provider's own whole document, and what it took to get."""

from collections.abc import Sequence

from msgspec import Struct

from headstart.core.events import Batch, Stop
from headstart.core.record import CallRecord
from headstart.core.request import Call
from headstart.core.services import Prices
from headstart.core.types import Api, Header
from headstart.wire.answers import assemble, read_whole
from headstart.wire.quirks import Quirks

_CLEAN_STOPS = ("stop", "stop_sequence", "tool_calls")
_NO_QUIRKS = Quirks()


class Entry(Struct, array_like=True, gc=False, tag=1):  # the tag is the format's version
    key: str
    asked: float  # when its request arrived, in Unix seconds: its age counts from there
    call: str
    target: str | None
    took_ms: float
    cost_usd: float
    reply_headers: list[Header]
    api: Api
    body: bytes

    def batch(self) -> Batch:
        return read_whole(self.api, _NO_QUIRKS, self.body)


def entry_from(key: str, asked: float, call: Call, batches: Sequence[Batch], prices: Prices) -> Entry | None:
    """None unless the answer is whole, says something, and ended because the model was done."""
    stops = [event.reason for batch in batches for event in batch.events if isinstance(event, Stop)]
    if not (call.cacheable and stops and batches[-1].final and any(batch.token for batch in batches)):
        return None
    if any(reason not in _CLEAN_STOPS for reason in stops):
        return None
    record, whole = call.record, assemble(batches)
    attempt = record.serving
    return Entry(
        key=key,
        asked=asked,
        call=record.id,
        target=attempt.target if attempt else None,
        took_ms=call.elapsed_ms(),
        cost_usd=cost_of(record, prices),
        reply_headers=call.reply_headers,
        api=whole.api,
        body=whole.raw,
    )


def cost_of(record: CallRecord, prices: Prices) -> float:
    attempt = record.serving
    return (prices.cost(attempt.target, attempt.usage) or 0.0) if attempt else 0.0
