"""What is kept of any number of calls. Every field adds up, so summaries merge without loss."""

from collections.abc import Sequence
from operator import attrgetter

from msgspec import Struct
from msgspec.structs import asdict, astuple

from headstart.ledger.sketch import Sketch, compact


class Summary(Struct, array_like=True, gc=False):
    """Stored by position: add new fields at the end only.

    The gateway's own background calls count in `background`, in tokens and in money, and nowhere else.
    """

    calls: int = 0
    errors: int = 0
    cancelled: int = 0
    background: int = 0

    ttft: Sketch = b""
    unanswered: Sketch = b""  # how long the calls that never showed any output had waited
    speed: Sketch = b""
    total: Sketch = b""  # of finished answers that count against the route's total-time objectives
    total_long: Sketch = b""  # of the others
    unfinished: Sketch = b""  # how long the calls that broke off had run

    # Attempts and money are booked to the target that was tried, whichever target answered the call.
    attempts: int = 0
    failed_attempts: int = 0
    lost_attempts: int = 0
    first_token: Sketch = b""
    no_token: Sketch = b""  # how long the attempts that were given up had waited

    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float = 0.0
    loser_cost_usd: float = 0.0
    estimated_cost_usd: float = 0.0
    background_cost_usd: float = 0.0
    billed: int = 0  # attempts that ran at a known price
    unpriced: int = 0

    races: int = 0
    hedge_wins: int = 0
    failovers: int = 0
    capped: int = 0
    cut_by_cap: int = 0

    lookups: int = 0
    exact_hits: int = 0
    exact_saved_ms: float = 0.0
    exact_saved_usd: float = 0.0
    join_hits: int = 0
    join_saved_ms: float = 0.0
    join_saved_usd: float = 0.0
    similar_hits: int = 0
    similar_saved_ms: float = 0.0
    similar_saved_usd: float = 0.0
    precomputed_hits: int = 0
    precomputed_saved_ms: float = 0.0
    precomputed_saved_usd: float = 0.0

    prefix_lookups: int = 0
    prefix_hits: int = 0
    prefix_saved_ms: float = 0.0
    prefix_saved_usd: float = 0.0  # less what writing to the provider's cache cost


_COLUMNS = [
    (attrgetter(name), b"".join if isinstance(empty, bytes) else sum)
    for name, empty in asdict(Summary()).items()
]


def merged(summaries: Sequence[Summary]) -> Summary:
    # A field at a time, so that no step holds the GIL for long.
    return Summary(*[add(map(field, summaries)) for field, add in _COLUMNS])  # type: ignore[arg-type]


def compacted(summary: Summary) -> Summary:
    return Summary(*(compact(each) if isinstance(each, bytes) else each for each in astuple(summary)))  # type: ignore[arg-type]
