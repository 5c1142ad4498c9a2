"""Answering a request that has been seen before from the cache, or joining it while it is under way."""

from headstart.config.cache import Cache
from headstart.insight.advice.levers.change import Change
from headstart.insight.advice.traffic import Timed, Traffic, Waits

HIT_MS = 1.0  # looking an answer up and writing it out


def replay(traffic: Traffic) -> Change | None:
    if traffic.route.cache:
        return None
    ttl, ttft, total = Cache().ttl, traffic.waits.ttft.copy(), traffic.waits.total.copy()
    sources: dict[tuple[str, str, str], Timed] = {}
    dollars = []
    for at, each, _ in traffic.upstream:
        call = each.call
        key = (call.caller, call.api, call.request_hash)
        source = sources.get(key)
        if source is None or call.time - source.call.time > ttl or not call.request_hash:
            sources[key] = each
            continue
        age, hit = (call.time - source.call.time) * 1000, call.phases.get("gateway", 0.0) + HIT_MS
        total[at] = max(hit, source.call.total_ms - age)
        ttft[at] = max(hit, source.ttft - age) if call.stream else total[at]
        dollars.append(None if call.cost_usd is None else -call.cost_usd)
    if not dollars:
        return None
    return Change(
        lever="cache",
        value=f'{{ ttl = "{ttl / 3600:g}h" }}',
        waits=Waits(ttft, total),
        why=f"{len(dollars) / len(ttft):.0%} of calls repeat an earlier request exactly.",
        cost="a repeated request gets the same answer again, and is not billed",
        dollars=dollars,
    )
