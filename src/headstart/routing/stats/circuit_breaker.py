"""A circuit breaker, which takes a failing target out of service and lets one trial through now and then."""

from collections.abc import Callable

from headstart.core.errors import CallError

_MEMORY = 10  # attempts over which the chance of failure is averaged
_MAX_IN_A_ROW, _MAX_FAILURE = 3, 0.5  # either trips the breaker
# Seconds. A cooldown doubles with each trial, up to its limit.
_FIRST_COOLDOWN, _MAX_COOLDOWN = 1.0, 20.0
_FIRST_OUTAGE, _MAX_OUTAGE = 60.0, 300.0  # after a fault that somebody has to fix, such as a bad key
_MAX_RETRY_AFTER = 600.0


class CircuitBreaker:
    """One target's chance of failing, and the time until which it is out of service."""

    def __init__(self, notify: Callable[[CallError | None], None] = lambda _: None) -> None:
        self._notify = notify  # told of each failure, and with None of each return to service
        self.failure = 0.0
        self.tries = 1.0  # that it takes, on average, to get an answer
        self.open = False  # from the failure that takes it out until the next success
        self.lasting = False  # it is out for a fault that a few seconds will not fix
        self.cooldown_until = 0.0
        self.retry_at = 0.0  # by `retry-after`, which no success cuts short
        self._opened_at = 0.0
        self._in_a_row = 0
        self._cooldown = 0.0  # the length of the latest; 0 while the target is in service

    def blend(self, failure: float, weight: float) -> None:
        """Move the chance of failure toward this."""
        self.failure += (failure - self.failure) * weight
        self.tries = 1 / max(1 - self.failure, 0.01)

    def tried(self, now: float) -> None:
        """After its cooldown a target gets one trial, not the whole traffic."""
        if self._cooldown and now >= self.cooldown_until:
            self._cooldown = min(2 * self._cooldown, _MAX_OUTAGE if self.lasting else _MAX_COOLDOWN)
            self.cooldown_until = now + self._cooldown

    def succeeded(self, began: float) -> None:
        under_way = began < self._opened_at  # when the target was taken out, so it does not show a return
        if self.lasting and under_way:
            return
        if self.open and not under_way:
            self.close()
            self._notify(None)
        self._in_a_row = 0
        self.blend(0, 1 / _MEMORY)

    def failed(self, now: float, error: CallError) -> None:
        """A refusal of one request, such as a prompt that is too long, does not count against the target."""
        if error.lasting:
            self.take_out(now, max(self.cooldown_until, now + _FIRST_OUTAGE), lasting=True)
        elif error.transient:
            self._in_a_row += 1
            self.blend(1, 1 / _MEMORY)
            if not self._cooldown and (self._in_a_row >= _MAX_IN_A_ROW or self.failure > _MAX_FAILURE):
                self.open, self._cooldown = True, _FIRST_COOLDOWN
            if error.retry_after:
                self.take_out(now, now + min(error.retry_after, _MAX_RETRY_AFTER), lasting=False)
            self.cooldown_until = max(self.cooldown_until, now + self._cooldown)
        self._notify(error)

    def take_out(self, now: float, until: float, *, lasting: bool) -> None:
        self.open, self.cooldown_until = True, max(self.cooldown_until, until)
        if lasting or not self.lasting:
            self._opened_at = now
        if lasting:
            self.lasting, self._cooldown = True, max(self._cooldown, _FIRST_OUTAGE)
        else:
            self.retry_at = max(self.retry_at, until)

    def allow_trial(self) -> None:
        self.cooldown_until = self.retry_at

    def close(self) -> None:
        if self._cooldown:
            self.blend(0, 1 / 2)
        self.open = self.lasting = False
        self._cooldown, self.cooldown_until = 0.0, self.retry_at
