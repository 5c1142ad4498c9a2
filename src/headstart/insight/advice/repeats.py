"""How much of each prompt a provider's prefix cache could have held, from the hashes of its blocks."""

from collections import Counter
from collections.abc import Iterator
from typing import Literal, TypeAlias, cast

from msgspec import Struct

from headstart.cache.prefix.hints import shortest_prefix
from headstart.cache.prefix.watch import PROVIDER_TTL
from headstart.core.record import CallRecord
from headstart.core.types import Api
from headstart.insight.advice.pace import Run
from headstart.insight.advice.traffic import Traffic
from headstart.providers.target import Target
from headstart.wire.fingerprint import BLOCK_BYTES, split_hashes

Hint: TypeAlias = Literal["breakpoints", "cache_key"]

_STANDING = 0.1  # a prefix of this share of all calls was in use before the sample began, and stays cached
_STANDING_CALLS = 10


class Repeat(Struct, frozen=True):
    at: int  # the call's place in the traffic
    run: Run
    target: Target
    hint: Hint | None  # how `prefix_cache` would ask it to cache, if it can
    seen: int  # tokens that an earlier call had sent
    held: int  # tokens that two had: the first shows the prefix, and the second has it written


def repeats(traffic: Traffic) -> Iterator[Repeat]:
    """The calls that open with a recent prefix, long enough for their target to cache."""
    prompts = [_keys(each.call, run) for _, each, run in traffic.upstream]
    uses = Counter(key for keys in prompts for key in keys)
    standing, began = max(_STANDING * len(prompts), _STANDING_CALLS), traffic.calls[0].call.time
    sightings = {key: (2, began) for key, count in uses.items() if count >= standing}
    for (at, each, run), keys in zip(traffic.upstream, prompts, strict=True):
        call, seen, held = each.call, 0, 0
        for key in keys:
            count, last = sightings.get(key, (0, 0.0))
            count *= call.time - last <= PROVIDER_TTL
            sightings[key] = (count + 1, call.time)
            seen, held = seen + (count > 0), held + (count > 1)
        if target := traffic.targets.get(run.attempt.target):
            tokens = [_tokens(blocks, call, run, target) for blocks in (seen, held)]
            if tokens[0]:
                yield Repeat(at, run, target, _hint(target, call), *tokens)


def _hint(target: Target, call: CallRecord) -> Hint | None:
    api, hint = target.api_for(cast(Api, call.api)), target.quirks.prefix_hint
    if api == "messages" or (hint == "breakpoints" and api == "chat"):
        return "breakpoints"
    return "cache_key" if hint == "cache_key" else None


def _keys(call: CallRecord, run: Run) -> list[int]:
    owner = hash((call.caller, run.attempt.target))
    return [owner ^ hash(block) for block in split_hashes(call.prefix_hashes)]


def _tokens(blocks: int, call: CallRecord, run: Run, target: Target) -> int:
    """Hashes cover whole blocks; what repeats most likely runs on to the end of its part of the prompt."""
    sizes = call.sizes
    scale = sizes.total / max(sizes.total, len(split_hashes(call.prefix_hashes)) * BLOCK_BYTES, 1)
    characters = blocks * BLOCK_BYTES * scale
    ends = (sizes.tools + sizes.system, sizes.total - sizes.question)
    characters = max([end for end in ends if abs(end - characters) < BLOCK_BYTES], default=characters)
    if not blocks or characters < shortest_prefix(target):
        return 0
    return round(run.prompt * characters / sizes.total)
