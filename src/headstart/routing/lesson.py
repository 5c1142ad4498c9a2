"""What one attempt teaches about its target."""

from headstart.core.errors import CallError, RateLimited
from headstart.core.record import AttemptRecord
from headstart.core.request import Request
from headstart.routing.forecast import Sample
from headstart.routing.profile import Measure, Profile

_INSTANT = 1e-6  # samples are compared by ratio, so none may be zero


class Lesson:
    def __init__(
        self,
        profile: Profile,
        request: Request,
        attempt: AttemptRecord,
        prompt: int,
        uncached: int,
        output: int,
    ) -> None:
        """The sizes are estimates in tokens: the prompt, the part that the target lacks, the answer."""
        self._profile, self._attempt, self._call = profile, attempt, request.call
        self._prompt, self._uncached, self._output = prompt, uncached, output
        self._streams = request.stream or request.needs_stream
        self._at = request.call.record.time + attempt.started_ms / 1000
        self._began = profile.last_tried = request.call.clock()
        self._wait: Sample | None = None
        profile.in_flight += 1
        profile.health.tried(self._began)

    def expect_within(self, seconds: float) -> None:
        self._profile.expect(self, self._began + seconds)

    def answered(self) -> None:
        """Learn the wait now: the answer may stream for minutes yet."""
        self._profile.heard_from()
        if self._streams or self._attempt.streamed:
            self._wait = self._learn("first_token", self._waited(), prompt=self._uncached)

    def ended(self, error: BaseException | None) -> None:
        profile, attempt = self._profile, self._attempt
        profile.in_flight -= 1
        profile.stop_expecting(self)
        if attempt.outcome == "ok":
            profile.health.succeeded()
            self._learn_sizes()
        elif isinstance(error, CallError) and error.retryable and not self._held_by_gateway(error):
            profile.health.failed(self._call.clock(), error.retry_after)
        if attempt.outcome in ("lost", "cancelled", "timeout") and self._wait is None:
            self._learn_unanswered()
        self._learn_generation()
        profile.refresh()

    def _held_by_gateway(self, error: CallError) -> bool:
        never_admitted = 0 < self._attempt.duration_ms <= self._attempt.queue_ms
        return never_admitted or isinstance(error, RateLimited)

    def _learn_sizes(self) -> None:
        usage, profile = self._attempt.usage, self._profile
        profile.reports_cache |= usage.cached_tokens > 0
        if profile.reports_cache and usage.input_tokens:
            self._uncached = round(self._prompt * max(0, 1 - usage.cached_tokens / usage.input_tokens))
            if self._wait:
                self._wait.prompt = self._uncached
        if not self._streams:
            self._learn("whole", self._waited(), prompt=self._uncached, output=visible_tokens(self._attempt))

    def _learn_unanswered(self) -> None:
        waited = self._waited()
        if waited > _INSTANT and self._streams:
            self._learn("first_token", waited, cut_short=True, prompt=self._uncached)
        elif waited > _INSTANT:
            self._learn("whole", waited, cut_short=True, prompt=self._uncached, output=self._output)

    def _learn_generation(self) -> None:
        attempt = self._attempt
        if attempt.tokens_per_second:
            self._learn("pace", 1 / attempt.tokens_per_second)
        if attempt.first_visible_ms is not None and attempt.first_token_ms is not None:
            thinking = (attempt.first_visible_ms - attempt.first_token_ms) / 1000
            if thinking > 0 or self._profile.series["thinking"]:
                self._learn("thinking", thinking)

    def _waited(self) -> float:
        # Background calls queue behind everyone, which says nothing of what the next caller will feel.
        queued = self._attempt.queue_ms / 1000 if self._call.record.background else 0.0
        return self._call.clock() - self._began - queued

    def _learn(
        self, measure: Measure, seconds: float, *, cut_short: bool = False, prompt: int = 0, output: int = 0
    ) -> Sample:
        sample = Sample(self._at, max(seconds, _INSTANT), cut_short, prompt, output)
        self._profile.learn(measure, sample)
        return sample


def visible_tokens(attempt: AttemptRecord) -> int:
    return max(0, attempt.usage.output_tokens - attempt.usage.reasoning_tokens)
