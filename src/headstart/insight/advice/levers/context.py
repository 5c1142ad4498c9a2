"""Predicts the gain of fitting prompts to a token budget, by dropping old turns and compressing documents."""

import functools
import time

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from headstart.context.fit import HEADROOM
from headstart.context.history import TurnHistory
from headstart.core.record import CallRecord
from headstart.core.request import Call, Request
from headstart.insight.advice.levers.change import Change, prefill_caveat, round_up
from headstart.insight.advice.traffic import Traffic, UpstreamCall

MIN_TOKENS = 500  # for the conversation, beside the system prompt and the tools
KEPT_SHARE = 0.2  # of the conversation in a long prompt
_MARGIN = 1.25  # on what must stay whole, so that it fits even if it is counted a little high
_MAX_TURNS = 200  # finer ones would hardly move the cut
_COMPRESS_MS = 0.004  # to compress one token, as benchmarks/context/compression.py measures it
_INCOMPRESSIBLE = (
    "This assumes that they can be compressed: code beside the question, and text with no sentences, "
    "is sent whole and gains nothing."
)


class _Shape(Struct, frozen=True):
    """A prompt, in tokens."""

    opening: float  # the system prompt and the tools
    past: float
    question: float
    results: float  # the part of `past` that tools wrote
    turns: int  # how many make up `past`

    @classmethod
    def of(cls, call: UpstreamCall) -> "_Shape":
        sizes = call.record.sizes
        scale, past = call.run.prompt_tokens / max(sizes.total, 1), sizes.history + sizes.tool_results
        return cls(
            opening=scale * (sizes.system + sizes.tools),
            past=scale * past,
            question=scale * sizes.question,
            results=scale * sizes.tool_results,
            turns=min(max(sizes.turns, 1), _MAX_TURNS),
        )

    @property
    def documents(self) -> float:
        """What only compression can shorten, since dropping turns leaves it."""
        return self.question + self.results


def replay(traffic: Traffic) -> Change | None:
    calls = traffic.answered_upstream
    if traffic.route.context or not calls:
        return None
    shapes = [_Shape.of(call) for call in calls]
    long = float(np.quantile([shape.past + shape.question for shape in shapes], 0.95))
    if long < 2 * MIN_TOKENS:
        return None
    budget = _budget(shapes, max(MIN_TOKENS, KEPT_SHARE * long))
    compress = any(_MARGIN * (shape.opening + shape.documents) > budget for shape in shapes)
    saved, dollars = np.zeros(len(traffic.calls)), []
    for call, shape in zip(calls, shapes, strict=True):
        kept = round(shape.opening + _kept(shape, HEADROOM * budget - shape.opening, compress))
        if kept < call.run.prompt_tokens:
            # What goes is the oldest part, so only the opening stays in the provider's cache.
            uncached = min(
                call.run.uncached_tokens, kept - min(call.usage.cached_tokens, round(shape.opening))
            )
            compressing = _COMPRESS_MS * shape.documents if compress else 0.0
            saved[call.index] = call.prefill_ms(call.run.uncached_tokens - uncached) - compressing
            after = replace(
                call.usage, input_tokens=kept, cached_tokens=kept - uncached, cache_write_tokens=0
            )
            dollars.append(traffic.extra_cost(call, after))
    cost = f"the model sees less of {len(dollars) / len(saved):.0%} of prompts: old turns are dropped"
    if compress:
        cost += ", and documents are cut to what bears on the question"
    # Records hold sizes and no text, so they cannot show what will fit. No call may fail for that.
    settings = [f"max_tokens = {budget}", *["compress = true"] * compress, 'overflow = "send"']
    caveats = [prefill_caveat(traffic, saved), _INCOMPRESSIBLE if compress else None]
    return Change(
        lever="context",
        value=f"{{ {', '.join(settings)} }}",
        waits=traffic.waits.sooner(saved),
        why=f"Long prompts hold {long:,.0f} tokens of conversation and documents.",
        cost=cost,
        dollars=dollars,
        caveat=" ".join(filter(None, caveats)) or None,
    )


def _budget(shapes: list[_Shape], conversation: float) -> int:
    """Room for the longest opening, and for so many tokens of conversation."""
    opening = _MARGIN * max(shape.opening for shape in shapes)
    longest = max(shapes, key=lambda shape: shape.past)
    exchange = 2 * longest.past / longest.turns
    if 2 * exchange < longest.past:  # the model should still see what was said last
        conversation = max(conversation, exchange)
    # Raised a little, if need be, so that a small error in counting does not decide whether a turn stays.
    budgets = [round_up(opening + conversation * (1 + step / 10)) for step in range(5)]

    def steady(budget: int) -> bool:
        room = HEADROOM * budget - longest.opening
        return _kept(longest, 0.95 * room, compress=False) == _kept(longest, 1.05 * room, compress=False)

    return next(filter(steady, budgets), budgets[0])


def _kept(shape: _Shape, room: float, compress: bool) -> float:
    """Compression fills the room. History is cut by the lever's own rule, as if its turns were equal."""
    if shape.past + shape.question <= room:
        return shape.past + shape.question
    if compress and shape.documents > room:
        return room
    sizes = [round(shape.past / shape.turns)] * shape.turns + [round(shape.question)]
    history = TurnHistory(_conversation(shape.turns), sizes, room)
    cut = history.earliest_cut(sizes, room)
    return shape.question if cut is None else sum(sizes[cut:])


@functools.lru_cache(_MAX_TURNS)
def _conversation(turns: int) -> Request:
    """A stand-in with no text: so many turns, and then a question."""
    messages = [{"role": "assistant" if left % 2 else "user"} for left in range(turns, -1, -1)]
    call = Call(CallRecord(id="", time=0, api="chat", route=""), clock=time.monotonic, arrived=0)
    return Request("chat", {"messages": messages}, call, {}, stream=False)
