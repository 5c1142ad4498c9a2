"""Counts calls and attempts into a summary. Every field adds up, so summaries merge without loss."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from operator import attrgetter

from msgspec import Struct
from msgspec.structs import asdict, astuple

from headstart.config.route import Budget
from headstart.core.errors import TARGETS_FAULTS, RateLimited, TimedOut
from headstart.core.notes import RoutingNote
from headstart.core.record import AttemptRecord, CallRecord
from headstart.ledger.sketch import Sketch, compact, sketch_of

CACHE_LAYERS = ("exact", "join", "similar", "precomputed")
_LAYER_OF_STATUS = {"hit": "exact", "joined": "join", "similar": "similar"}


class Summary(Struct, array_like=True, gc=False):
    """Counts, sums and latency sketches for any number of calls.

    It is stored by position, so add new fields at the end only. The gateway's own background calls count
    in `background`, in tokens and in money, and nowhere else.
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

    failed_cost_usd: float = 0.0  # of attempts that failed or timed out before another took over

    # What budgets spent on speed, and on calls of what cost: in dollars or, without prices, in attempts.
    extra_usd: float = 0.0
    base_usd: float = 0.0
    extra_attempts: float = 0.0
    base_attempts: float = 0.0
    saved_calls: float = 0.0  # these two are the controller's estimates
    saved_ms: float = 0.0

    preparations: int = 0  # that reached a provider
    preparations_used: int = 0
    preparation_cost_usd: float = 0.0
    preparation_used_usd: float = 0.0
    preparation_saved_ms: float = 0.0

    failures: int = 0  # the `errors` that were not the client's own doing

    @property
    def extra_share(self) -> float | None:
        """The spend on speed, as `max_extra_cost` counts it."""
        if self.base_usd:
            return self.extra_usd / self.base_usd
        return self.extra_attempts / self.base_attempts if self.base_attempts else None


_COLUMNS = [
    (attrgetter(name), b"".join if isinstance(empty, bytes) else sum)
    for name, empty in asdict(Summary()).items()
]


def merged(summaries: Sequence[Summary]) -> Summary:
    # A field at a time, so that no step holds the GIL for long.
    return Summary(*[add(map(field, summaries)) for field, add in _COLUMNS])  # type: ignore[arg-type]


def compacted(summary: Summary) -> Summary:
    return Summary(*(compact(each) if isinstance(each, bytes) else each for each in astuple(summary)))  # type: ignore[arg-type]


class Tally:
    """Builds a `Summary`, one call or attempt at a time."""

    def __init__(self, budget: Budget | None = None) -> None:
        self._longest_answer = budget.total_up_to_tokens if budget else None
        self._sums = Summary()
        self._values: defaultdict[str, list[float]] = defaultdict(list)  # by the name of their sketch

    def summary(self) -> Summary:
        for name, values in self._values.items():
            setattr(self._sums, name, sketch_of(values))
        return self._sums

    def add_call(self, call: CallRecord) -> None:
        sums = self._sums
        if call.preparation or call.prepared:
            self._add_preparations(call)
        if call.background:
            sums.background += 1
            return
        sums.calls += 1
        self._add_times(call)
        if call.outcome != "ok":
            sums.errors += call.outcome == "error"
            sums.failures += is_failure(call)
            sums.cancelled += call.outcome == "cancelled"
        if call.cache != "off":
            self._add_lookup(call)
        if call.prefix is not None or (call.cached_tokens and call.serving):
            self._add_prefix(call)
        if len(call.attempts) > 1:
            sums.races += any(attempt.role == "hedge" for attempt in call.attempts)
            sums.hedge_wins += any(each.role == "hedge" and each.outcome == "ok" for each in call.attempts)
            sums.failovers += any(attempt.role == "fallback" for attempt in call.attempts)
        if call.routing is not None:
            self._add_speed(call.routing)
        if call.cap is not None and call.cap.limit is not None:
            sums.capped += 1
            sums.cut_by_cap += call.stop == "length"

    def add_attempt(self, attempt: AttemptRecord, call: CallRecord) -> None:
        self._add_bill(attempt, call)
        if call.background:
            return
        sums = self._sums
        sums.attempts += 1
        if attempt.outcome != "ok":
            sums.failed_attempts += attempt.failed
            sums.lost_attempts += attempt.outcome == "lost"
        if attempt.first_token_ms is not None:
            self._values["first_token"].append(attempt.first_token_ms)
        elif attempt.outcome != "error":
            self._values["no_token"].append(attempt.duration_ms)

    def _add_times(self, call: CallRecord) -> None:
        values = self._values
        if call.ttft_ms is not None:
            values["ttft"].append(call.ttft_ms)
        elif call.outcome != "ok":
            values["unanswered"].append(call.total_ms)
        long = self._longest_answer is not None and call.output_tokens > self._longest_answer
        if call.outcome == "ok":
            values["total_long" if long else "total"].append(call.total_ms)
        elif not long:
            values["unfinished"].append(call.total_ms)
        if call.tokens_per_second is not None:
            values["speed"].append(call.tokens_per_second)

    def _add_preparations(self, call: CallRecord) -> None:
        """A taken answer counts with the call that took it, as its attempts do."""
        sums = self._sums
        if own := call.preparation:
            sums.preparations += own.sent and own.result != "taken"
            sums.preparation_cost_usd += call.cost_usd or 0.0
        if gained := call.prepared:
            sums.preparations += gained.mode == "answer"
            sums.preparations_used += gained.used
            sums.preparation_used_usd += gained.used_usd
            sums.preparation_saved_ms += gained.saved_ms

    def _add_speed(self, note: RoutingNote) -> None:
        sums = self._sums
        sums.saved_calls += note.saved_chance
        sums.saved_ms += note.saved_ms
        if note.cost_unit == "usd":
            sums.extra_usd += note.extra_cost
            sums.base_usd += note.base_cost
        else:
            sums.extra_attempts += note.extra_cost
            sums.base_attempts += note.base_cost

    def _add_lookup(self, call: CallRecord) -> None:
        self._sums.lookups += 1
        if call.cache == "miss":
            return
        note = call.caching
        layer = note.layer if note and note.layer in CACHE_LAYERS else _LAYER_OF_STATUS[call.cache]
        gains = {"hits": 1, "saved_ms": note and note.saved_ms, "saved_usd": note and note.saved_usd}
        for name, gain in gains.items():
            field = f"{layer}_{name}"
            setattr(self._sums, field, getattr(self._sums, field) + (gain or 0))

    def _add_prefix(self, call: CallRecord) -> None:
        sums = self._sums
        sums.prefix_lookups += 1
        sums.prefix_hits += call.cached_tokens > 0
        if call.prefix is not None:
            sums.prefix_saved_ms += call.prefix.saved_ms
            sums.prefix_saved_usd += call.prefix.saved_usd

    def _add_bill(self, attempt: AttemptRecord, call: CallRecord) -> None:
        sums, usage, cost = self._sums, attempt.usage, attempt.cost_usd
        sums.input_tokens += usage.input_tokens
        sums.cached_tokens += usage.cached_tokens
        sums.output_tokens += usage.output_tokens
        if cost is None:
            sums.unpriced += 1
            return
        sums.billed += attempt.outcome == "ok" or cost > 0
        sums.cost_usd += cost
        if attempt.estimated:
            sums.estimated_cost_usd += cost
        if call.background:
            sums.background_cost_usd += cost
        if attempt is call.serving:
            return
        if attempt.failed:
            sums.failed_cost_usd += cost
        else:
            sums.loser_cost_usd += cost


def summarize(calls: Iterable[CallRecord], budget: Budget | None = None) -> Summary:
    """`budget` says which answers are too long to count against its total-time objectives."""
    tally = Tally(budget)
    for call in calls:
        tally.add_call(call)
        for attempt in call.attempts:
            tally.add_attempt(attempt, call)
    return tally.summary()


def is_failure(call: CallRecord) -> bool:
    """Whether a provider or the gateway failed it. A bad request, or a key over its limit, does not count."""
    if call.outcome != "error" or call.status is None:
        return False
    if call.status >= 500 or (call.status == RateLimited.status and call.attempts):
        return True
    return any(each.status == call.status and each.cause in TARGETS_FAULTS for each in call.attempts)


def given_up(call: CallRecord) -> bool:
    """Whether it timed out or its client left: it would have taken at least as long as it did."""
    return call.outcome == "cancelled" or call.status == TimedOut.status
