"""How long a call might have waited for its first token, had it been sent again or elsewhere."""

from headstart.insight.advice.fitting import Floats
from headstart.insight.advice.pace import Pace, Run
from headstart.insight.advice.traffic import Parts, Traffic, floats

DRAWS = 40
LEAST_ATTEMPTS = 10  # before a target's own record is gone by


class Rival:
    def __init__(self, name: str, pace: Pace) -> None:
        self.name, self.pace = name, pace
        self._delays = floats(pace.delays.quantile((draw + 0.5) / DRAWS) for draw in range(DRAWS))

    def waits(self, run: Run) -> Floats:
        """Equally likely ones. Only the target that answered has the prefix cached."""
        tokens = run.uncached if self.name == run.attempt.target else run.prompt
        return self._delays + self.pace.reading.ms * tokens


def rivals(traffic: Traffic) -> dict[str, Rival]:
    """The route's targets that have been tried often enough, in its order."""
    return {
        name: Rival(name, pace)
        for name in traffic.targets
        if (pace := traffic.paces.get(name)) and pace.delays.count >= LEAST_ATTEMPTS
    }


def first_token_wait(parts: Parts) -> float:
    return parts.failover + parts.network + parts.queue + parts.prefill
