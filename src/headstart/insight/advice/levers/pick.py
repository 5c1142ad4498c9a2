"""Letting the route choose its fastest target, where it now goes by order or by price."""

import numpy as np

from headstart.insight.advice.levers.change import Change
from headstart.insight.advice.levers.rivals import DRAWS, Rival, first_token_wait, rivals
from headstart.insight.advice.traffic import Traffic, Waits


def replay(traffic: Traffic) -> Change | None:
    if traffic.route.pick == "fastest" or len(traffic.targets) < 2:
        return None
    changes = [_all_sent_to(rival, traffic) for rival in rivals(traffic).values()]
    return min(changes, key=lambda change: change.waits.percentile(traffic.metric), default=None)


def _all_sent_to(rival: Rival, traffic: Traffic) -> Change:
    ttft, total = (np.tile(waits, (DRAWS, 1)) for waits in (traffic.waits.ttft, traffic.waits.total))
    dollars = []
    for at, each, run in traffic.upstream:
        if run.attempt.target == rival.name:
            continue
        usage, sooner = run.attempt.usage, first_token_wait(each.parts) - rival.waits(run)
        total[:, at] -= sooner + each.parts.generation - rival.pace.writing.ms * usage.output_tokens
        ttft[:, at] = ttft[:, at] - sooner if each.call.stream else total[:, at]
        before, after = (traffic.prices.cost(name, usage) for name in (run.attempt.target, rival.name))
        dollars.append(None if before is None or after is None else after - before)
    return Change(
        lever="pick",
        value='"fastest"',
        waits=Waits(ttft, total),
        why=f"{rival.name} has been faster than the target that most calls go to.",
        cost=f"{len(dollars) / len(traffic.calls):.0%} of calls move to {rival.name}, at its prices",
        dollars=dollars,
    )
