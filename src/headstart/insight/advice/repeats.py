"""How much of each prompt a provider's prefix cache could have held, from the hashes of its blocks."""

from collections import Counter
from collections.abc import Iterator

from msgspec import Struct

from headstart.cache.prefix.hints import shortest_prefix
from headstart.cache.prefix.watch import PROVIDER_TTL
from headstart.core.record import CallRecord
from headstart.insight.advice.pace import Run
from headstart.insight.advice.traffic import Traffic
from headstart.providers.target import Target
from headstart.wire.fingerprint import BLOCK_BYTES, split_hashes

_STANDING = 0.1  # a prefix of this share of all calls was in use before the sample began, and stays cached
_STANDING_CALLS = 10


class Repeat(Struct, frozen=True):
    at: int  # the call's place in the traffic
    run: Run
    target: Target
    seen: int  # tokens that an earlier call had sent
    held: int  # tokens that two had: the first shows the prefix, and the second has it written


def takes_marks(target: Target, call: CallRecord) -> bool:
    """Whether it caches only up to the breakpoints that `prefix_cache` writes."""
    api = target.api_for("messages" if call.api == "messages" else "chat")
    return api == "messages" or (target.quirks.prefix_hint == "breakpoints" and api == "chat")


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
                yield Repeat(at, run, target, *tokens)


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
