"""Letting the route choose its fastest target, where it now goes by order or by price."""

import numpy as np

from headstart.insight.advice.levers.change import Change
from headstart.insight.advice.levers.rivals import DRAWS, Rival, rivals
from headstart.insight.advice.traffic import Traffic, Waits


def replay(traffic: Traffic) -> Change | None:
    if traffic.route.pick == "fastest" or len(traffic.targets) < 2:
        return None
    changes = [_all_sent_to(rival, traffic) for rival in rivals(traffic).values()]
    return min(changes, key=lambda change: change.waits.percentile(traffic.metric), default=None)


def _all_sent_to(rival: Rival, traffic: Traffic) -> Change:
    ttft, total = (np.tile(waits, (DRAWS, 1)) for waits in (traffic.waits.ttft, traffic.waits.total))
    moved = [call for call in traffic.upstream if call.target != rival.name]
    for call in moved:
        starts_sooner = call.split.first_token_wait - rival.waits(call)
        writes_faster = call.split.generation - rival.speed.decode.ms * call.usage.output_tokens
        total[:, call.index] -= starts_sooner + writes_faster
        ttft[:, call.index] -= starts_sooner if call.record.stream else starts_sooner + writes_faster
    return Change(
        lever="pick",
        value='"fastest"',
        waits=Waits(ttft, total),
        why=f"{rival.name} has been faster than the target that most calls go to.",
        cost=f"{len(moved) / len(traffic.calls):.0%} of calls move to {rival.name}, at its prices",
        dollars=[traffic.extra_cost(call, call.usage, rival.name) for call in moved],
    )
