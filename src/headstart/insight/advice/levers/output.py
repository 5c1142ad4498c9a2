"""Capping the length of answers."""

import numpy as np
from msgspec.structs import replace

from headstart.config.context import TASK_TOKENS
from headstart.insight.advice.levers.change import Change, round_up
from headstart.insight.advice.traffic import Traffic, Waits

_ASSUMED = "Answers are too alike in length to time the writing of them, so that is assumed."


def replay(traffic: Traffic) -> Change | None:
    # The lever spares calls that may use tools or think.
    open_to_it = [
        (at, each, run)
        for at, each, run in traffic.upstream
        if not each.call.sizes.tools and not run.attempt.usage.reasoning_tokens
    ]
    if traffic.route.max_tokens or not open_to_it:
        return None
    usual, long = np.quantile([run.attempt.usage.output_tokens for *_, run in open_to_it], [0.5, 0.95])
    # Room for twice the usual answer, unless the usual one is itself long.
    cap = round_up(max(TASK_TOKENS["short"], min(2 * usual, long / 2)))
    if long <= cap:
        return None
    waits, saved, dollars = traffic.waits, np.zeros(len(traffic.calls)), []
    for at, each, run in open_to_it:
        usage = run.attempt.usage
        if usage.output_tokens > cap:
            saved[at] = each.parts.generation * (usage.output_tokens - cap) / (usage.output_tokens - 1)
            dollars.append(traffic.price_change(run, replace(usage, output_tokens=cap)))
    return Change(
        lever="max_tokens",
        value=str(cap),
        waits=Waits(np.minimum(waits.ttft, waits.total - saved), waits.total - saved),
        why=f"The usual answer has {usual:,.0f} tokens, and a long one {long:,.0f}.",
        cost=f"{len(dollars) / len(saved):.0%} of answers are cut off, unless the prompt asks for less",
        dollars=dollars,
        caveat=_ASSUMED * traffic.generation_is_assumed,
        metric="total",
    )
