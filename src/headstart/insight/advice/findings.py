"""Finds what slows a route but must be fixed in the application or at the provider, such as not streaming."""

from collections import Counter
from collections.abc import Iterator
from statistics import median
from typing import Literal, NamedTuple, TypeAlias

from msgspec import Struct

from headstart.cache.prefix.hints import shortest_prefix
from headstart.config.route import Cache
from headstart.core.errors import BadRequest
from headstart.insight.advice.levers.prefix import repeated_prefixes
from headstart.insight.advice.traffic import MIN_GAIN_MS, Traffic, UpstreamCall
from headstart.prompt.fingerprint import BLOCK_BYTES, split_hashes
from headstart.render.units import duration

Kind: TypeAlias = Literal[
    "failed_calls",
    "failing_target",
    "long_prompt",
    "not_streaming",
    "strict_cache_key",
    "broken_prefix",
    "uncached_prefix",
]

MIN_SHARE = 0.1  # of a route's calls, for a finding to be reported


class Finding(Struct):
    """One such problem, with the number of calls that have it."""

    route: str
    kind: Kind
    calls: int
    message: str


class _Seen(NamedTuple):
    calls: int
    doing: str  # follows "N% of calls"


def faults(traffic: Traffic) -> Iterator[Finding]:
    """The findings that need no answered calls."""
    name, failures = traffic.name, traffic.failures
    if failures.sentence and not traffic.route.budget:  # or else its verdicts open with it
        yield Finding(name, "failed_calls", failures.calls, failures.sentence)
    for trouble in traffic.troubles.values():
        yield Finding(name, "failing_target", trouble.attempts, f"{trouble.what}. {trouble.fix}")
    if (seen := _long_prompt(traffic)) and (share := seen.calls / len(traffic.records)) >= MIN_SHARE:
        yield Finding(name, "long_prompt", seen.calls, f"{share:.0%} of calls {seen.doing}")


def _long_prompt(traffic: Traffic) -> _Seen | None:
    context = traffic.route.context
    if not (context and context.max_tokens):
        return None
    notes = [(call, call.context) for call in traffic.records if call.context]
    if context.overflow == "refuse":
        count = sum(call.status == BadRequest.status and not note.tokens_after for call, note in notes)
        doing = (
            "are refused, since their prompts cannot be cut to `context.max_tokens`. "
            'Raise that, or set `context.overflow = "send"`.'
        )
    else:
        count = sum(note.tokens_after > context.max_tokens for _, note in notes)
        doing = (
            "have prompts that cannot be cut to `context.max_tokens`, such as code or one long question. "
            "Only the application can shorten those."
        )
    return _Seen(count, doing) if count else None


def findings(traffic: Traffic) -> list[Finding]:
    checked: dict[Kind, _Seen | None] = {
        "not_streaming": _not_streaming(traffic),
        "strict_cache_key": _strict_cache_key(traffic),
        "broken_prefix": _broken_prefix(traffic) or _broken_prefix_by_hashes(traffic),
        "uncached_prefix": _uncached_prefix(traffic),
    }
    return [
        Finding(traffic.name, kind, seen.calls, f"{share:.0%} of calls {seen.doing}")
        for kind, seen in checked.items()
        if seen and (share := seen.calls / len(traffic.calls)) >= MIN_SHARE
    ]


def _not_streaming(traffic: Traffic) -> _Seen | None:
    if traffic.route.budget and traffic.route.budget.preset == "batch":
        return None
    hidden = [
        call.split.generation
        for call in traffic.answered_upstream
        if not call.record.stream
        and call.record.stop != "tool_calls"
        and call.split.generation >= MIN_GAIN_MS
    ]
    if not hidden:
        return None
    return _Seen(
        len(hidden),
        "do not stream. If someone is waiting for them, send `stream: true`: "
        f"the first words would show about {duration(median(hidden))} sooner.",
    )


def _strict_cache_key(traffic: Traffic) -> _Seen:
    ttl, near_misses = (traffic.route.cache or Cache()).ttl, 0
    last_asked: dict[tuple[str, str], float] = {}
    requests: set[tuple[str, str]] = set()
    for call in traffic.calls:
        record = call.record
        prompt, request = (record.caller, record.prompt_hash), (record.caller, record.request_hash)
        asked_lately = prompt in last_asked and record.time - last_asked[prompt] <= ttl
        if isinstance(call, UpstreamCall) and asked_lately and request not in requests:
            near_misses += 1
        last_asked[prompt] = record.time
        requests.add(request)
    return _Seen(
        near_misses,
        "repeat a prompt with other parameters, such as `user`, `seed` or `temperature`, which gives each "
        "a cache key of its own. Send the same ones, and a cache can answer.",
    )


def _broken_prefix(traffic: Traffic) -> _Seen | None:
    """Where `prefix_cache` is on, it has compared the texts and noted where they part."""
    notes = [note for call in traffic.calls if (note := call.record.prefix) and note.break_at is not None]
    if len(notes) < MIN_SHARE * len(traffic.calls):
        return None
    [((field, at), _)] = Counter((note.break_in, note.break_at) for note in notes).most_common(1)
    tokens = median(note.break_tokens for note in notes)
    return _Seen(
        len(notes),
        f"change at character {at:,} of {field}, so {tokens:,.0f} tokens after it go uncached. "
        "Move what changes, such as a time or an id, to the end of the prompt.",
    )


def _broken_prefix_by_hashes(traffic: Traffic) -> _Seen | None:
    """Long system prompts that no other call has sent."""
    calls = [call for call in traffic.answered_upstream if call.target in traffic.targets]
    sizes = [call.record.sizes.tools + call.record.sizes.system for call in calls]
    openings = [
        split_hashes(call.record.prefix_hashes)[: size // BLOCK_BYTES]
        for call, size in zip(calls, sizes, strict=True)
    ]
    uses = Counter(block for blocks in openings for block in blocks)
    breaks = []
    for call, size, blocks in zip(calls, sizes, openings, strict=True):
        shared = BLOCK_BYTES * sum(uses[block] > 1 for block in blocks)
        if size - shared >= shortest_prefix(traffic.targets[call.target]):
            breaks.append(shared + BLOCK_BYTES)
    if not breaks:
        return None
    return _Seen(
        len(breaks),
        f"change in the first {median(breaks):,.0f} characters of a long system prompt, so it goes uncached. "
        "Move what changes, such as a time, an id or documents, to the last user message.",
    )


def _uncached_prefix(traffic: Traffic) -> _Seen | None:
    """Where `prefix_cache` has asked for caching already, or has no way to ask."""
    missed = [
        prefix
        for prefix in repeated_prefixes(traffic)
        if prefix.cacheable_tokens and not prefix.call.usage.cached_tokens
        if prefix.call.record.prefix or prefix.hint is None
    ]
    if not missed:
        return None
    return _Seen(
        len(missed),
        f"open with about {median(prefix.cacheable_tokens for prefix in missed):,.0f} tokens that "
        f"{missed[-1].call.target} has seen, yet it reports none as cached. "
        "Switch prefix caching on in that server, or use one that has it.",
    )
