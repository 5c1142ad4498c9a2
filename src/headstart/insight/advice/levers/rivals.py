"""How long a call might have waited for its first token, had it been sent again or elsewhere."""

from headstart.insight.advice.fitting import Floats
from headstart.insight.advice.speeds import Speed
from headstart.insight.advice.traffic import Traffic, UpstreamCall, floats

DRAWS = 40
MIN_ATTEMPTS = 10  # with fewer, a target's waits say too little


class Rival:
    def __init__(self, name: str, speed: Speed) -> None:
        self.name, self.speed = name, speed
        self._delays = floats(speed.delays.quantile((draw + 0.5) / DRAWS) for draw in range(DRAWS))

    def waits(self, call: UpstreamCall) -> Floats:
        """One for each draw, all equally likely. Only the call's own target has its prefix cached."""
        tokens = call.run.uncached_tokens if self.name == call.target else call.run.prompt_tokens
        return self._delays + self.speed.prefill.ms * tokens


def rivals(traffic: Traffic) -> dict[str, Rival]:
    """The route's targets that have been tried often enough, in its order."""
    return {
        name: Rival(name, speed)
        for name in traffic.targets
        if (speed := traffic.speeds.get(name)) and speed.delays.count >= MIN_ATTEMPTS
    }
