"""Spots and logs a target that hangs. Its attempts never fail: they lose a race, or their client leaves."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

from headstart.core.record import AttemptRecord, CallRecord
from headstart.render.units import duration

log = logging.getLogger(__name__)

# With no output between them, a target hangs once attempts of at least `LONG_MS` add up to `HUNG_MS`,
# and to `HUNG_WAITS` of its usual waits, since some targets take seconds when they are well.
LONG_MS, HUNG_MS = 1000, 10_000
# Hedges cancel them sooner than that. So it also hangs once it has let so many usual waits pass, in races
# that it lost over at least `HUNG_MS`: a healthy target has brief slow spells too.
HUNG_WAITS, MOST_WAITS_A_RACE = 10, 4
QUIET_SECONDS = 300
MAX_TARGETS = 1024  # clients may name any model

_WEIGHT = 0.1  # of the latest wait, in the usual one
_DEAD_HEAT = 0.9  # of the winner's wait, since attempts that start together begin a moment apart


@dataclass(slots=True)
class Silence:
    """One target's attempts that were given up since it last gave any output."""

    attempts: int = 0
    longest_ms: float = 0.0
    _began: float = 0.0
    _lasted_ms: float = 0.0
    _long_ms: float = 0.0
    _waits: float = 0.0
    _usual_ms: float = 0.0  # for a first token, while it answered

    @property
    def is_hang(self) -> bool:
        if self._long_ms >= max(HUNG_MS, HUNG_WAITS * self._usual_ms):
            return True
        return self._waits >= HUNG_WAITS and self._lasted_ms >= HUNG_MS

    @property
    def evidence(self) -> str:
        tried = f"{self.attempts:,} attempts in a row, of up to " * (self.attempts > 1)
        return f"it gave no output in {tried}{duration(self.longest_ms)}"

    def add(self, attempt: AttemptRecord, call: CallRecord) -> None:
        if attempt.first_token_ms is not None:
            wait = attempt.first_token_ms - attempt.queue_ms
            self._usual_ms += (wait - self._usual_ms) * (_WEIGHT if self._usual_ms else 1)
            self.attempts = 0
            self.longest_ms = self._lasted_ms = self._long_ms = self._waits = 0.0
        elif attempt.outcome in ("lost", "cancelled"):
            self._add_given_up(attempt.duration_ms - attempt.queue_ms, call)

    def _add_given_up(self, waited: float, call: CallRecord) -> None:
        if not self.attempts:
            self._began = call.time
        self.attempts += 1
        self.longest_ms, self._lasted_ms = max(self.longest_ms, waited), 1000 * (call.time - self._began)
        if waited >= max(LONG_MS, self._usual_ms):
            self._long_ms += waited
        if (winner := call.serving) and winner.first_token_ms:
            # One that had less time than the winner, or than it usually needs, says nothing of its target.
            waits = waited / max(winner.first_token_ms, self._usual_ms)
            self._waits += min(waits, MOST_WAITS_A_RACE) if waits >= _DEAD_HEAT else 0


class HangLog:
    """Reads finished calls, and says when a target has gone silent and when it answers again."""

    def __init__(self) -> None:
        self._silences: dict[str, Silence] = {}
        self._warned_at: dict[str, float] = {}
        self._hung: set[str] = set()

    def observe(self, calls: Sequence[CallRecord]) -> None:
        for call in calls:
            for attempt in call.attempts:
                refused = attempt.failed and attempt.first_token_ms is None
                if not refused and (silence := self._silence_of(attempt.target)):
                    silence.add(attempt, call)
                    self._announce(attempt.target, silence, call.time)

    def _silence_of(self, target: str) -> Silence | None:
        if target not in self._silences and len(self._silences) < MAX_TARGETS:
            self._silences[target] = Silence()
        return self._silences.get(target)

    def _announce(self, target: str, silence: Silence, now: float) -> None:
        if target in self._hung:
            if not silence.attempts:
                self._hung.remove(target)
                log.info("%s answers again", target)
        elif silence.is_hang and now >= self._warned_at.get(target, -QUIET_SECONDS) + QUIET_SECONDS:
            self._hung.add(target)
            self._warned_at[target] = now
            log.warning("%s may be hanging: %s", target, silence.evidence)
