"""Having the provider cache the opening that prompts share."""

from statistics import median

import numpy as np
from msgspec.structs import replace

from headstart.insight.advice.levers.change import Change, prefill_caveat
from headstart.insight.advice.repeats import repeats
from headstart.insight.advice.traffic import Traffic

_KEYED = "This takes it that a cache key brings each call to where its prefix is held."


def replay(traffic: Traffic) -> Change | None:
    if traffic.route.prefix_cache:
        return None
    saved, gained, dollars, keyed = np.zeros(len(traffic.calls)), [], [], False
    for repeat in repeats(traffic):
        each, usage = traffic.calls[repeat.at], repeat.run.attempt.usage
        if repeat.hint == "breakpoints":
            read, written = repeat.held, repeat.seen - repeat.held
        elif repeat.hint == "cache_key":
            read, written, keyed = repeat.seen, 0, True
        else:
            continue
        if read + written > usage.cached_tokens + usage.cache_write_tokens:
            read = max(read, usage.cached_tokens)
            saved[repeat.at] = each.reading(read - usage.cached_tokens)
            gained.append(read - usage.cached_tokens)
            after = replace(usage, input_tokens=repeat.run.prompt, cached_tokens=read)
            dollars.append(traffic.price_change(repeat.run, replace(after, cache_write_tokens=written)))
    if not gained:
        return None
    return Change(
        lever="prefix_cache",
        value="true",
        waits=traffic.waits.sooner(saved),
        why=f"{len(gained) / len(saved):.0%} of calls open with about {median(gained):,.0f} tokens "
        "that the provider has read before, and reads again.",
        cost="writing a prefix to the cache may cost more, and reading it costs less",
        dollars=dollars,
        caveat=prefill_caveat(traffic, saved) or _KEYED * keyed,
    )
