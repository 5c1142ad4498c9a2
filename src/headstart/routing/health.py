"""A target's chance of failing, and the rest that takes a failing one out of service."""

_MEMORY = 10  # attempts over which the chance is averaged
_IN_A_ROW = 3
_MOSTLY = 0.5
_FIRST_REST, _LONGEST_REST = 1.0, 20.0
_LONGEST_RETRY_AFTER = 600.0


class Health:
    def __init__(self) -> None:
        self.failure = 0.0
        self.tries = 1.0  # that it takes, on average, to get an answer
        self.rests_until = 0.0
        self._asked_until = 0.0  # by `retry-after`, which no success cuts short
        self._in_a_row = 0
        self._rest = 0.0  # the length of the latest; 0 while the target is in service

    @property
    def out(self) -> bool:
        return self._rest > 0

    def lean(self, failure: float, weight: float) -> None:
        """Move the chance of failure toward this."""
        self.failure += (failure - self.failure) * weight
        self.tries = 1 / max(1 - self.failure, 0.01)

    def tried(self, now: float) -> None:
        """After its rest a target gets one trial, not the whole traffic."""
        if self.out and now >= self.rests_until:
            self._rest = min(2 * self._rest, _LONGEST_REST)
            self.rests_until = now + self._rest

    def succeeded(self) -> None:
        if self.out:
            self._rest, self.rests_until = 0.0, self._asked_until
            self.lean(0, 1 / 2)
        self._in_a_row = 0
        self.lean(0, 1 / _MEMORY)

    def failed(self, now: float, retry_after: float | None) -> None:
        self._in_a_row += 1
        self.lean(1, 1 / _MEMORY)
        if not self.out and (self._in_a_row >= _IN_A_ROW or self.failure > _MOSTLY):
            self._rest = _FIRST_REST
        if retry_after:
            self._asked_until = max(self._asked_until, now + min(retry_after, _LONGEST_RETRY_AFTER))
        self.rests_until = max(self.rests_until, self._asked_until, now + self._rest)
