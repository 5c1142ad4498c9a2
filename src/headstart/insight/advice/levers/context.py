"""Fitting prompts to a budget, by dropping old turns and compressing documents."""

import math

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from headstart.context.fit import HEADROOM
from headstart.context.history import STRIDE
from headstart.core.record import PromptSizes
from headstart.insight.advice.levers.change import Change, round_up
from headstart.insight.advice.levers.prefix import ASSUMED
from headstart.insight.advice.traffic import Traffic

LEAST_TOKENS = 1000  # for the conversation, beside the system prompt and the tools
KEPT_SHARE = 0.2  # of the conversation in a long prompt
_MARGIN = 1.25  # on what must stay whole, since a prompt is refused if that does not fit


class _Shape(Struct, frozen=True):
    """A prompt, in tokens."""

    opening: float  # the system prompt and the tools
    past: float
    question: float
    results: float  # the part of `past` that tools wrote

    @classmethod
    def of(cls, sizes: PromptSizes, tokens: int) -> "_Shape":
        parts = (sizes.system + sizes.tools, sizes.history + sizes.tool_results, sizes.question)
        return cls(*[size * tokens / max(sizes.total, 1) for size in (*parts, sizes.tool_results)])


def replay(traffic: Traffic) -> Change | None:
    if traffic.route.context or not traffic.upstream:
        return None
    shapes = [_Shape.of(each.call.sizes, run.prompt) for _, each, run in traffic.upstream]
    long = float(np.quantile([shape.past + shape.question for shape in shapes], 0.95))
    if long < 2 * LEAST_TOKENS:
        return None
    budget = round_up(_MARGIN * max(shape.opening for shape in shapes) + max(LEAST_TOKENS, KEPT_SHARE * long))
    compress = any(_MARGIN * (shape.opening + shape.question + shape.results) > budget for shape in shapes)
    saved, dollars = np.zeros(len(traffic.calls)), []
    for (at, each, run), shape in zip(traffic.upstream, shapes, strict=True):
        kept = round(shape.opening + _kept(shape, HEADROOM * budget - shape.opening, compress))
        if kept < run.prompt:
            # What goes is the oldest part, which is the first that a provider has in its cache.
            uncached = min(run.uncached, kept - min(run.prompt - run.uncached, round(shape.opening)))
            saved[at] = each.reading(run.uncached - uncached)
            after = replace(run.attempt.usage, input_tokens=kept, cached_tokens=kept - uncached)
            dollars.append(traffic.price_change(run, replace(after, cache_write_tokens=0)))
    return Change(
        lever="context",
        value=f"{{ max_tokens = {budget}{', compress = true' * compress} }}",
        waits=traffic.waits.sooner(saved),
        why=f"Long prompts hold {long:,.0f} tokens of conversation and documents."
        + ASSUMED * traffic.prefill_is_assumed,
        cost=f"the model sees less of {len(dollars) / len(saved):.0%} of prompts: old turns are dropped"
        + ", and documents are cut to what bears on the question" * compress,
        dollars=dollars,
        estimated=traffic.prefill_is_assumed,
    )


def _kept(shape: _Shape, room: float, compress: bool) -> float:
    """Compression fills the room. History goes in strides, so that the cut stays put for a while."""
    whole = shape.past + shape.question
    if whole <= room:
        return whole
    if compress and shape.question + shape.results > room:
        return room
    stride = STRIDE * room
    return max(shape.question, whole - math.ceil((whole - room) / stride) * stride)
