"""All that this worker knows of one target."""

import math
from collections import defaultdict, deque
from itertools import islice
from typing import Literal, TypeAlias

from headstart.routing.forecast import Sample
from headstart.routing.health import Health
from headstart.routing.series import WINDOW, Series

# first_token: from the attempt's start. thinking: from there to visible output.
# pace: seconds for each later token. whole: an answer that was not streamed.
Measure: TypeAlias = Literal["first_token", "thinking", "pace", "whole"]

_SILENT_ATTEMPTS = 3


class Profile:
    def __init__(self, now: float) -> None:
        self.series: defaultdict[Measure, Series] = defaultdict(lambda: Series(self._revise))
        self.revision = 0  # rises whenever a forecast changes abruptly, so that rankings cannot wait
        self.health = Health()
        self.consulted = False  # whether any route chooses or hedges by its forecasts
        self.in_flight = 0
        self.backlog = 0  # tokens in the prompts that it has yet to answer
        self.last_tried = now
        self.hit_rate = 0.5  # the part of a prefix that was sent before which turns out to be cached
        self.reports_cache = False  # so a count of 0 cached tokens means a miss, and not "unknown"
        self.silent_from = math.inf  # when several attempts will all be overdue, unless one answers in time
        self._due: dict[object, float] = {}
        # The samples that this worker took itself, which it shares with the others.
        self.own: deque[tuple[Measure, Sample]] = deque(maxlen=WINDOW)
        self.own_count = 0

    def learn(self, measure: Measure, sample: Sample) -> None:
        self.series[measure].add(sample)
        self.own.append((measure, sample))
        self.own_count += 1

    def uncached(self, prompt: int, sent_before: int) -> int:
        return prompt - int(sent_before * self.hit_rate)

    def refresh(self) -> None:
        for series in self.series.values():
            series.refresh()

    def _revise(self) -> None:
        self.revision += 1

    def expect(self, attempt: object, by: float) -> None:
        """A target that hangs yields no samples, so its silence has to count as it happens."""
        self._due[attempt] = by
        self._update_silence()

    def stop_expecting(self, attempt: object, answered_at: float = math.inf) -> None:
        if (due := self._due.pop(attempt, None)) is not None:
            if answered_at < due:
                self._due.clear()  # it is alive, so its other attempts are only slow
            self._update_silence()

    def _update_silence(self) -> None:
        several = len(self._due) >= _SILENT_ATTEMPTS
        self.silent_from = max(islice(self._due.values(), _SILENT_ATTEMPTS)) if several else math.inf
