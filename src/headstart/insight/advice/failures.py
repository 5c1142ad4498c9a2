"""Finds a route's failed calls and failing targets, which no percentile of the answered calls shows."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from headstart.core.errors import TARGETS_FAULTS, Cause
from headstart.core.record import AttemptRecord, CallRecord
from headstart.insight.hangs import Silence
from headstart.insight.objectives import FAILURES_ALLOWED
from headstart.ledger.summary import is_failure
from headstart.render.units import plural

_IN_A_ROW = 3  # failures that show a target to be down, unless one is enough
_OFTEN, _MIN_FAILURES = 0.1, 5  # the share and the count of attempts that show one to be unreliable
_CLEAR_CALLS = 20  # since the last failure, to say that it may be over
_MOST_NAMED = 3

_CHECK = "Check it with `headstart doctor`."
_OVER = "It has answered since, and a shorter `--since` leaves that spell out."
_SILENT = "it hung, or was slow"
_CAUSES: dict[Cause | None, tuple[str, str]] = {
    "account": ("a bad key or account", "Check its key and its credit with `headstart doctor`."),
    "quota": ("rate limited", "Raise its quota or its limits here, or add a target."),
    "model_gone": ("no such model", "Replace it in the route."),
}


class Trouble(NamedTuple):
    """What is wrong with one target."""

    attempts: int  # that show it
    what: str  # a clause that begins with the target's name
    fix: str
    down: bool  # it still does not answer
    cause: str = ""  # of that

    @property
    def silent(self) -> bool:
        return self.cause == _SILENT


class Failures(NamedTuple):
    """The calls that the providers or the gateway failed."""

    calls: int = 0
    share: float = 0.0
    sentence: str = ""  # empty unless they are a notable share


def failures_of(calls: Sequence[CallRecord]) -> Failures:
    """`calls` are oldest first."""
    failed = [call for call in calls if is_failure(call)]
    share = len(failed) / max(len(calls), 1)
    if share <= FAILURES_ALLOWED:
        return Failures(len(failed), share)
    by_target = defaultdict(list)
    for call in failed:
        for attempt in filter(_targets_fault, call.attempts):
            by_target[attempt.target].append(attempt)
    worst = sorted(by_target, key=lambda name: -len(by_target[name]))[:_MOST_NAMED]
    places = [f"at {name} ({_cause(_typical(by_target[name]))})" for name in worst]
    if own := Counter(call.status for call in failed if not any(map(_targets_fault, call.attempts))):
        places.append(f"in the gateway (status {own.most_common(1)[0][0]})")
    since = sum(call.outcome == "ok" for call in takewhile(lambda call: not is_failure(call), calls[::-1]))
    over = f" The latest {since:,} were answered." if since >= _CLEAR_CALLS else ""
    count = f"{len(failed):,} of {plural(len(calls), 'call')}"
    return Failures(len(failed), share, f"{count} failed ({share:.0%}), {' and '.join(places)}.{over}")


def troubles_of(calls: Sequence[CallRecord]) -> dict[str, Trouble]:
    """By target. `calls` are oldest first."""
    tracks: dict[str, _Track] = {}
    for at, call in enumerate(calls):
        for attempt in call.attempts:
            if attempt.target not in tracks:
                tracks[attempt.target] = _Track(attempt.target)
            tracks[attempt.target].add(attempt, call, at)
    return {name: found for name, track in tracks.items() if (found := track.trouble(len(calls)))}


class _Track:
    """How one target has fared over a route's calls."""

    def __init__(self, name: str) -> None:
        self._name, self._attempts = name, 0
        self._failed: list[AttemptRecord] = []
        # These three go back to its last output.
        self._in_a_row: list[AttemptRecord] = []
        self._silence = Silence()
        self._since: int | None = None
        self._outages: list[tuple[int, Trouble]] = []  # that are over, with the calls that each lasted

    def add(self, attempt: AttemptRecord, call: CallRecord, at: int) -> None:
        self._attempts += 1
        self._failed += [attempt] * _targets_fault(attempt)
        if attempt.first_token_ms is None:
            self._in_a_row += [attempt] * _targets_fault(attempt)
            self._since = at if self._since is None else self._since
        elif self._since is not None:
            if outage := self._outage():
                self._outages.append((at - self._since, outage))
            self._in_a_row, self._since = [], None
        self._silence.add(attempt, call)

    def trouble(self, calls: int) -> Trouble | None:
        if outage := self._outage():
            return outage
        if len(self._failed) >= max(_MIN_FAILURES, _OFTEN * self._attempts):
            count, typical = len(self._failed), _typical(self._failed)
            what = f"{self._name} failed {count:,} of {self._attempts:,} attempts ({_cause(typical)})"
            return Trouble(count, what, _fix(typical), down=False)
        if (lasted := sum(length for length, _ in self._outages)) >= _OFTEN * calls:
            _, worst = max(self._outages)
            what = f"{self._name} gave no answer during {lasted:,} of {calls:,} calls ({worst.cause})"
            return Trouble(worst.attempts, what, _OVER, down=False)
        return None

    def _outage(self) -> Trouble | None:
        """The one that it is in, if any."""
        name, failed, silence = self._name, self._in_a_row, self._silence
        # A route seldom tries a target again after a bad key or a retired model.
        if len(failed) >= _IN_A_ROW or (failed and failed[-1].cause in ("account", "model_gone")):
            cause = _cause(failed[-1])
            return Trouble(len(failed), f"{name} is failing ({cause})", _fix(failed[-1]), True, cause)
        if silence.is_hang:
            return Trouble(
                silence.attempts, f"{name} may be hanging: {silence.evidence}", _CHECK, True, _SILENT
            )
        return None


def _targets_fault(attempt: AttemptRecord) -> bool:
    return attempt.failed and attempt.cause in TARGETS_FAULTS


def _typical(failed: Sequence[AttemptRecord]) -> AttemptRecord:
    causes = Counter(map(_cause, failed))
    return max(failed, key=lambda attempt: causes[_cause(attempt)])


def _cause(attempt: AttemptRecord) -> str:
    """In our own words: an alert goes to the log, and a provider's may quote a prompt or a key."""
    status = f", status {attempt.status}" if (attempt.status or 0) >= 400 else ""
    if attempt.cause in _CAUSES:
        return _CAUSES[attempt.cause][0] + status
    if attempt.outcome == "timeout":
        return "timed out"
    if status:
        return f"server error{status}"
    return "unreachable" if attempt.headers_ms is None else "its answers break off"


def _fix(attempt: AttemptRecord) -> str:
    return _CAUSES[attempt.cause][1] if attempt.cause in _CAUSES else _CHECK
