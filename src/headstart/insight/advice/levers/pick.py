"""Predicts the gain of picking the fastest target, where a route goes by order or by price."""

from statistics import mode

import numpy as np

from headstart.insight.advice.levers.change import Change
from headstart.insight.advice.speeds import Floats, TargetSpeed
from headstart.insight.advice.traffic import Traffic, UpstreamCall, Waits, floats

DRAWS = 40
MIN_ATTEMPTS = 10  # with fewer, a target's waits say too little
TAIL_ATTEMPTS = 60  # in so many, a stall of one call in twenty would most likely have shown


class Rival:
    """How long a call might have waited for its first token, had it been sent to this target."""

    def __init__(self, name: str, speed: TargetSpeed, usual: TargetSpeed) -> None:
        self.name, self.speed = name, speed
        levels = [(draw + 0.5) / DRAWS for draw in range(DRAWS)]
        self._delays = floats(map(speed.delays.quantile, levels))
        if speed.delays.count < TAIL_ATTEMPTS:  # its tail is unseen, so take it to be like the usual target's
            alike = floats(map(usual.delays.quantile, levels)) * speed.delays.median / usual.delays.median
            self._delays = np.maximum(self._delays, alike)

    def waits(self, call: UpstreamCall) -> Floats:
        """One for each draw, all equally likely. Only the call's own target has its prefix cached."""
        tokens = call.run.uncached_tokens if self.name == call.target else call.run.prompt_tokens
        return self._delays + self.speed.prefill.ms * tokens


def rivals(traffic: Traffic) -> dict[str, Rival]:
    """The route's targets that answer, and have been tried often enough, in its order."""
    usual = traffic.speeds[mode(call.target for call in traffic.upstream)]
    return {
        name: Rival(name, speed, usual)
        for name in traffic.targets
        if name not in traffic.down
        if (speed := traffic.speeds.get(name)) and speed.delays.count >= MIN_ATTEMPTS
    }


def replay(traffic: Traffic) -> Change | None:
    if traffic.route.pick == "fastest" or len(traffic.targets) < 2 or not traffic.upstream:
        return None
    changes = [_all_sent_to(rival, traffic) for rival in rivals(traffic).values()]
    return min(changes, key=lambda change: change.waits.percentile(traffic.metric), default=None)


def _all_sent_to(rival: Rival, traffic: Traffic) -> Change:
    ttft, total = (np.tile(waits, (DRAWS, 1)) for waits in (traffic.waits.ttft, traffic.waits.total))
    moved = [call for call in traffic.upstream if call.record.attempts[0].target != rival.name]
    for call in moved:
        starts_sooner = call.split.first_token_wait - rival.waits(call)
        writes_faster = call.split.generation - rival.speed.decode.ms * call.usage.output_tokens
        total[:, call.index] -= starts_sooner + writes_faster
        ttft[:, call.index] -= starts_sooner if call.record.stream else starts_sooner + writes_faster
    return Change(
        lever="pick",
        value='"fastest"',
        waits=Waits(ttft, total),
        why=f"{rival.name} has been the fastest target, but not every call tries it first.",
        cost=f"{len(moved) / len(traffic.calls):.0%} of calls move to {rival.name}, at its prices",
        dollars=[traffic.extra_cost(call, call.usage, rival.name) for call in moved],
    )
