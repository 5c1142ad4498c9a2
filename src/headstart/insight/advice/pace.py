"""What each target takes to read a prompt and to write an answer, from all the routes that use it."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
from msgspec import Struct

from headstart.core.record import AttemptRecord, CallRecord
from headstart.insight.advice.fitting import Floats, Rate, fit_rate
from headstart.routing.distribution import Distribution
from headstart.wire.fingerprint import BYTES_PER_TOKEN

# Where the calls cannot tell, a quick one is shared out as if starting cost as much as reading this many
# tokens, and writing a token as much as reading that many.
START_TOKENS, WRITE_TOKENS = 1000, 100
_QUICK = 0.1  # the rank of a quick call
_BACKFITS = 3


class Run(Struct, frozen=True, gc=False):
    """An attempt's time at its target, without the gateway's queue or a new connection."""

    attempt: AttemptRecord
    prompt: int  # tokens
    uncached: int
    wait: float  # until its first token or, if it had none, until it was given up

    @classmethod
    def of(cls, call: CallRecord, attempt: AttemptRecord) -> "Run":
        sent = call.context.tokens_after if call.context else call.sizes.total // BYTES_PER_TOKEN
        # No tokenizer is this far under our count: such a server reports a placeholder.
        prompt = attempt.usage.input_tokens if attempt.usage.input_tokens >= sent / 3 else sent
        until = attempt.duration_ms if attempt.first_token_ms is None else attempt.first_token_ms
        wait = max(0.0, until - attempt.queue_ms - attempt.connect_ms)
        return cls(attempt, prompt, max(0, prompt - attempt.usage.cached_tokens), wait)

    @property
    def written(self) -> int:
        """The tokens whose writing is part of `wait`."""
        return 0 if self.attempt.streamed else self.attempt.usage.output_tokens


class Pace(Struct, frozen=True):
    reading: Rate
    writing: Rate
    round_trip: float
    delays: Distribution  # what is left of the wait for a first token, once the prompt is read


def paces(calls: Iterable[CallRecord]) -> dict[str, Pace]:
    runs: defaultdict[str, list[Run]] = defaultdict(list)
    for call in calls:
        for attempt in call.attempts:
            if attempt.outcome != "error":
                runs[attempt.target].append(Run.of(call, attempt))
    return {
        target: _pace(own) for target, own in runs.items() if any(run.attempt.outcome == "ok" for run in own)
    }


def _pace(runs: Sequence[Run]) -> Pace:
    answered = [run for run in runs if run.attempt.outcome == "ok"]
    round_trip = _round_trip(answered)
    reading, writing = _rates(answered, round_trip)
    # An attempt that lost or timed out says "at least this slow", and leaving it out would hide the tail.
    delays = Distribution.estimate(
        (
            max(run.wait - reading.ms * run.uncached - writing.ms * run.written, 1e-3),
            run.attempt.first_token_ms is None,
        )
        for run in runs
    )
    return Pace(reading, writing, round_trip, delays)


def _rates(runs: Sequence[Run], round_trip: float) -> tuple[Rate, Rate]:
    uncached, written, waits = np.array([(run.uncached, run.written, run.wait) for run in runs], float).T
    waits = np.maximum(waits - round_trip, 0)
    unit = float(np.quantile(waits / (START_TOKENS + uncached + WRITE_TOKENS * written), _QUICK))
    told, timed = _engine_reading(runs), _streamed_writing(runs)
    reading, writing = told or Rate(0.0, "assumed"), timed or Rate(unit * WRITE_TOKENS, "assumed")
    # A whole answer's time holds both, so each is fitted in turn to what the other leaves.
    for _ in range(_BACKFITS if written.any() else 1):
        writing = timed or _fit(written, waits - reading.ms * uncached, unit * WRITE_TOKENS)
        reading = told or _fit(uncached, waits - writing.ms * written, unit)
    return reading, writing


def _fit(tokens: Floats, waits: Floats, assumed: float) -> Rate:
    rate = fit_rate(tokens, waits, assumed)
    # Tokens cannot account for more than the whole of a quick call.
    ceiling = max(0.0, float(np.quantile(waits / np.maximum(tokens, 1), _QUICK)))
    return Rate(min(rate.ms, ceiling), rate.basis, rate.error)


def _engine_reading(runs: Sequence[Run]) -> Rate | None:
    timings = [run.attempt.engine for run in runs if run.attempt.engine]
    told = [(each.prefill_ms, each.prefill_tokens) for each in timings if each.prefill_ms]
    tokens = sum(count or 0 for _, count in told)
    return Rate(sum(ms for ms, _ in told) / tokens, "measured") if tokens else None


def _streamed_writing(runs: Sequence[Run]) -> Rate | None:
    speeds = [run.attempt.tokens_per_second for run in runs if run.attempt.tokens_per_second]
    return Rate(1000 / float(np.median(speeds)), "measured") if speeds else None


def _round_trip(runs: Sequence[Run]) -> float:
    """The quickest headers that came ahead of their first token; failing those, the quickest handshake."""
    heard = [
        headers
        for run in runs
        if (attempt := run.attempt).streamed and attempt.headers_ms is not None
        if (headers := attempt.headers_ms - attempt.queue_ms - attempt.connect_ms) < 0.9 * run.wait
    ]
    handshakes = [run.attempt.connect_ms for run in runs if run.attempt.connect_ms]
    return max(0.0, min(heard or handshakes, default=0.0))
