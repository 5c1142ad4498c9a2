"""Which recorded calls the advice rests on: clients' recent ones, under each route's present settings."""

from collections.abc import Callable, Iterator, Sequence

from headstart.config.schema import Config, Route
from headstart.core.record import CallRecord
from headstart.ledger.history import History

CALLS_A_ROUTE = 1000
CALLS_IN_ALL = 10_000
MAX_ROUTES = 50


def recent_calls(
    history: History, config: Config, since: float, only: str | None = None
) -> dict[str, list[CallRecord]]:
    """By route, oldest first. Clients may name any model, so those are found among the latest calls."""
    if only is None:
        latest = history.calls(limit=CALLS_A_ROUTE, since=since)
        bare = list(dict.fromkeys(call.route for call in latest if call.route not in config.routes))
        names = [*config.routes, *bare[:MAX_ROUTES]]
    else:
        names = [only]
    limit = min(CALLS_A_ROUTE, max(CALLS_IN_ALL // max(len(names), 1), CALLS_IN_ALL // MAX_ROUTES))
    found = {name: history.calls(limit=limit, route=name, since=since)[::-1] for name in names}
    wanted = {name: [call for call in calls if _awaited(call)] for name, calls in found.items()}
    return {name: calls for name, calls in wanted.items() if calls}


def since_last_change(calls: Sequence[CallRecord], route: Route) -> Sequence[CallRecord]:
    """Calls from before a lever was switched on show a bottleneck that is gone."""
    for marked in _marks(route):
        first = next((at for at, call in enumerate(calls) if marked(call)), 0)
        # Only long prompts get a prefix note, so a smaller call without a mark proves nothing.
        size = min((call.sizes.total for call in calls if marked(call)), default=0)
        sent_on = [call for call in calls[:first] if call.outcome == "ok" and call.serving]
        if any(call.sizes.total >= size for call in sent_on):
            calls = calls[first:]
    return calls


def _awaited(call: CallRecord) -> bool:
    return not call.background and call.api != "embeddings"


def _marks(route: Route) -> Iterator[Callable[[CallRecord], bool]]:
    """What each lever that is on leaves in a record."""
    if route.cache:
        yield lambda call: call.cache != "off"
    if route.context:
        yield lambda call: call.context is not None
    if route.max_tokens or route.output:
        yield lambda call: call.cap is not None
    if route.race:
        yield lambda call: call.routing is not None and call.routing.hedge_due_ms is not None
    if route.prefix_cache:
        yield lambda call: call.prefix is not None
