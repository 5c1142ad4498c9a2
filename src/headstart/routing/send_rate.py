"""How fast a target is being sent requests and tokens, and the rate limit that its 429s have shown."""

import math

_MINUTE = 60.0
_RATE_SECONDS = 10.0  # over which the rate is averaged
_REFUSED_SHARE = 1 / 8  # of recent attempts: more 429s than that show a limit
_REFUSAL_MEMORY = 20  # attempts that count as recent, or all of the last `_RATE_SECONDS` if those are more
_DOUBLING_SECONDS = 1800.0  # of a limit that was learned so, since it may have been raised
# Seconds for which it is believed: briefly, as the 429s may have been a passing fault, unless they come back.
_FIRST_BELIEF, _LONGEST_BELIEF, _BELIEF_GROWTH = 300.0, 14_400.0, 8


class SendRate:
    """One worker's moving averages for one target."""

    def __init__(self) -> None:
        self.rpm = self.tpm = 0.0  # of late
        self._last_minute = self._refusals = 0.0  # requests that it took, and that it did not
        self._at = self._learned_at = -math.inf
        self._learned, self._belief, self._memory = math.inf, _FIRST_BELIEF, float(_REFUSAL_MEMORY)

    def age(self, now: float) -> None:
        kept = math.exp((self._at - now) / _RATE_SECONDS)
        self._last_minute *= kept ** (_RATE_SECONDS / _MINUTE)
        self.rpm, self.tpm, self._at = self.rpm * kept, self.tpm * kept, now

    def count(self, now: float) -> None:
        self.age(now)
        self.rpm += _MINUTE / _RATE_SECONDS
        self._last_minute += 1
        self._refusals *= 1 - 1 / self._memory

    def count_tokens(self, tokens: int) -> None:
        self.tpm += tokens * _MINUTE / _RATE_SECONDS

    def refused(self, now: float) -> None:
        memory = max(_REFUSAL_MEMORY, self.rpm * _RATE_SECONDS / _MINUTE)
        self._refusals = self._refusals * min(1.0, memory / self._memory) + 1  # fewer, if it is quieter now
        self._last_minute, self._memory = max(self._last_minute - 1, 0.0), memory
        age = now - self._learned_at
        if self._refusals <= _REFUSED_SHARE * memory or age <= _MINUTE:
            return
        if age > self._belief:
            came_back = age < self._belief + _FIRST_BELIEF
            self._belief = min(self._belief * _BELIEF_GROWTH, _LONGEST_BELIEF) if came_back else _FIRST_BELIEF
        self._learned, self._learned_at = max(self._last_minute, 1.0), now

    def learned_rpm(self, now: float) -> float:
        age = now - self._learned_at
        return self._learned * math.pow(2, age / _DOUBLING_SECONDS) if age <= self._belief else math.inf
