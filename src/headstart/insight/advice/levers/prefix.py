"""Having the provider cache the opening that prompts share."""

from statistics import median

import numpy as np
from msgspec.structs import replace

from headstart.insight.advice.levers.change import Change, prefill_caveat
from headstart.insight.advice.prefixes import repeated_prefixes
from headstart.insight.advice.traffic import Traffic

_KEY_CAVEAT = "It assumes that a cache key sends each call to the server that holds its prefix."


def replay(traffic: Traffic) -> Change | None:
    if traffic.route.prefix_cache:
        return None
    prefixes = [prefix for prefix in repeated_prefixes(traffic) if prefix.hint]
    saved, gained, dollars = np.zeros(len(traffic.calls)), [], []
    for prefix in prefixes:
        call, usage = prefix.call, prefix.call.usage
        if prefix.seen_tokens <= usage.cached_tokens + usage.cache_write_tokens:
            continue
        # A breakpoint has the prefix written for the next call; under a cache key, it was kept unasked.
        held = prefix.cacheable_tokens if prefix.hint == "breakpoints" else prefix.seen_tokens
        cached, written = max(held, usage.cached_tokens), prefix.seen_tokens - held
        gained.append(cached - usage.cached_tokens)
        saved[call.index] = call.prefill_ms(gained[-1])
        after = replace(
            usage, input_tokens=call.run.prompt_tokens, cached_tokens=cached, cache_write_tokens=written
        )
        dollars.append(traffic.extra_cost(call, after))
    if not gained:
        return None
    by_key = any(prefix.hint == "cache_key" for prefix in prefixes)
    return Change(
        lever="prefix_cache",
        value="true",
        waits=traffic.waits.sooner(saved),
        why=f"{len(gained) / len(saved):.0%} of calls open with about {median(gained):,.0f} tokens "
        "that the provider has read before, and reads again.",
        cost="writing a prefix to the cache may cost more, and reading it costs less",
        dollars=dollars,
        caveat=prefill_caveat(traffic, saved) or (_KEY_CAVEAT if by_key else None),
    )
