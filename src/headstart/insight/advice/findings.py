"""What slows a route and is mended in the application or at the provider, not in the configuration."""

from collections import Counter
from collections.abc import Iterator
from statistics import median
from typing import Literal, TypeAlias

from msgspec import Struct

from headstart.cache.prefix.hints import shortest_prefix
from headstart.config.cache import Cache
from headstart.insight.advice.ranking import LEAST_MS
from headstart.insight.advice.repeats import repeats
from headstart.insight.advice.traffic import Traffic
from headstart.insight.units import duration
from headstart.wire.fingerprint import BLOCK_BYTES, split_hashes

Kind: TypeAlias = Literal["not_streaming", "strict_cache_key", "broken_prefix", "uncached_prefix"]
Found: TypeAlias = Iterator[tuple[Kind, int, str]]  # how many calls, and what they do

NOTABLE = 0.1  # the share of calls from which something is worth saying


class Finding(Struct):
    route: str
    kind: Kind
    calls: int
    message: str


def findings(traffic: Traffic) -> list[Finding]:
    checks = (_not_streaming, _strict_cache_key, _broken_prefix, _uncached_prefix)
    return [
        Finding(traffic.name, kind, calls, f"{calls / len(traffic.calls):.0%} of calls {message}")
        for check in checks
        for kind, calls, message in check(traffic)
        if calls >= NOTABLE * len(traffic.calls)
    ]


def _not_streaming(traffic: Traffic) -> Found:
    if traffic.route.budget and traffic.route.budget.preset == "batch":
        return
    writing = [
        each.parts.generation
        for _, each, _ in traffic.upstream
        if not each.call.stream and each.call.stop != "tool_calls" and each.parts.generation >= LEAST_MS
    ]
    if writing:
        yield (
            "not_streaming",
            len(writing),
            "do not stream. If someone is waiting for them, send `stream: true`: "
            f"the first words would show about {duration(median(writing))} sooner.",
        )


def _strict_cache_key(traffic: Traffic) -> Found:
    ttl, near_misses = (traffic.route.cache or Cache()).ttl, 0
    prompts: dict[tuple[str, str], float] = {}
    requests: set[tuple[str, str]] = set()
    for each in traffic.calls:
        call = each.call
        prompt, request = (call.caller, call.prompt_hash), (call.caller, call.request_hash)
        asked_lately = prompt in prompts and call.time - prompts[prompt] <= ttl
        near_misses += bool(each.run) and asked_lately and request not in requests
        prompts[prompt] = call.time
        requests.add(request)
    yield (
        "strict_cache_key",
        near_misses,
        "repeat a prompt with other parameters, such as `user`, `seed` or `temperature`, which gives each "
        "a cache key of its own. Send the same ones, and a cache can answer.",
    )


def _broken_prefix(traffic: Traffic) -> Found:
    notes = [note for each in traffic.calls if (note := each.call.prefix) and note.break_at is not None]
    mend = "Move what changes, such as a time or an id, to the end of the prompt."
    if notes:
        (field, at), _ = Counter((note.break_in, note.break_at) for note in notes).most_common(1)[0]
        tokens = median(note.break_tokens for note in notes)
        where = f"change at character {at:,} of {field}"
        yield "broken_prefix", len(notes), f"{where}, so {tokens:,.0f} tokens after it go uncached. {mend}"
    elif not traffic.route.prefix_cache and (breaks := _breaks_by_hash(traffic)):
        where = f"change in the first {(median(breaks) + 1) * BLOCK_BYTES:,.0f} characters"
        yield "broken_prefix", len(breaks), f"{where} of a long system prompt, so it goes uncached. {mend}"


def _breaks_by_hash(traffic: Traffic) -> list[int]:
    """With no lever to compare texts: the first new block of each opening that kept its size."""
    seen: set[bytes] = set()
    breaks, previous = [], 0
    for _, each, run in traffic.upstream:
        opening, target = (
            each.call.sizes.tools + each.call.sizes.system,
            traffic.targets.get(run.attempt.target),
        )
        blocks = split_hashes(each.call.prefix_hashes)[: opening // BLOCK_BYTES]
        known = sum(block in seen for block in blocks)
        steady = abs(opening - previous) <= opening / 100
        if target and steady and opening - known * BLOCK_BYTES >= shortest_prefix(target):
            breaks.append(known)
        seen.update(blocks)
        previous = opening
    return breaks


def _uncached_prefix(traffic: Traffic) -> Found:
    """Where `prefix_cache` is on already, or has no way to ask."""
    missed = [
        repeat
        for repeat in repeats(traffic)
        if repeat.held and not repeat.run.attempt.usage.cached_tokens
        if traffic.route.prefix_cache or repeat.hint is None
    ]
    if missed:
        yield (
            "uncached_prefix",
            len(missed),
            f"open with about {median(repeat.held for repeat in missed):,.0f} tokens that "
            f"{missed[-1].target.name} has seen, yet it reports none as cached. "
            "Switch prefix caching on in that server, or use one that has it.",
        )
