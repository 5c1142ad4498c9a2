"""The recent samples of one kind of wait, the forecast that they give, and when to forget them."""

import math
from collections import Counter
from collections.abc import Callable, Iterable
from operator import attrgetter

from headstart.routing.forecast import Forecast, Sample

WINDOW = 1024
_MAX_AGE = 3600.0  # seconds behind the newest sample
_FIRST = 4  # samples at one length of prompt, each of which may overturn the forecast
_FEW = 32  # this many are kept whatever their age; with no more, a forecast can still swing

# A sample's surprise is -log of its chance, which is 1 on average while the forecast holds.
_MATERIAL = 1.5  # a change by less than this factor is left to the window
_TOLERATED = 1.5  # only surprise above this adds to the sum
_MOST_SURPRISING = math.log(100)
_CONVINCING = 8.0  # so it takes three samples at least


def size_class(prompt: int) -> int:
    """0 under 512 tokens, and one more for each factor of four."""
    return (prompt >> 8).bit_length() // 2


class _ChangeTest:
    """A CUSUM test: surprises add up, and ordinary samples wear the sum down."""

    def __init__(self, slower: bool) -> None:
        self._slower = slower
        self._sum = 0.0
        self._baseline: Forecast | None = None  # frozen, or it would learn to expect the surprises
        self.since = math.inf  # when the suspected change began, if there is one

    def confirmed_by(self, sample: Sample, forecast: Forecast) -> bool:
        self._baseline = self._baseline or forecast
        self._sum += min(self._surprise(sample, self._baseline), _MOST_SURPRISING) - _TOLERATED
        self.since = min(self.since, sample.at)
        if self._sum <= 0:
            self.reset()
        return self._sum >= _CONVINCING

    def reset(self) -> None:
        self._sum, self._baseline, self.since = 0.0, None, math.inf

    def _surprise(self, sample: Sample, forecast: Forecast) -> float:
        ratio = sample.seconds / forecast.typical(sample.prompt, sample.output, sample.backlog)
        if self._slower:
            chance = forecast.spread.beyond(ratio / _MATERIAL)
        else:
            chance = 1 - forecast.spread.beyond(ratio * _MATERIAL)
        surprise = -math.log(chance) if chance > 0 else math.inf
        if not sample.cut_short:
            return surprise
        if self._slower:  # had it run on, it would have been one more surprising, on average
            return surprise + 1
        return min(surprise, _TOLERATED)  # a hedge that lost early is no evidence either way


class Series:
    """Nothing is fitted until a forecast is first asked for, so routes with no choice pay little."""

    def __init__(self, on_revision: Callable[[], None] = lambda: None) -> None:
        self._on_revision = on_revision
        self.since = 0.0  # the latest change in the target's behaviour; earlier samples are void
        self._samples: list[Sample] = []
        self._forecast: Forecast | None = None
        self._unfitted = 0
        self._by_size: Counter[int] = Counter()
        self._slower, self._faster = _ChangeTest(slower=True), _ChangeTest(slower=False)

    def __len__(self) -> int:
        return len(self._samples)

    @property
    def forecast(self) -> Forecast | None:
        if self._forecast is None and self._samples:
            self._fit()
        return self._forecast

    @property
    def improving(self) -> bool:
        """Whether the latest samples were much faster than forecast, though too few to be sure."""
        return self._faster.since < math.inf

    def seen_near(self, prompt: int, *, roughly: bool = False) -> int:
        """Samples of this size of prompt; `roughly`, of the next smaller too, unless those are tiny."""
        size = size_class(prompt)
        return self._by_size[size] + (self._by_size[size - 1] if roughly and size > 1 else 0)

    def add(self, sample: Sample) -> None:
        if sample.at < self.since:
            return
        self._samples.append(sample)
        self._unfitted += 1
        size = size_class(sample.prompt)
        self._by_size[size] += 1
        changed = self._forecast is not None and self._changed(sample, self._forecast)
        if changed or self._by_size[size] <= _FIRST:
            self._start_over()
        elif len(self._samples) >= 2 * WINDOW:
            self._forget()

    def refresh(self) -> None:
        """Fit again if enough is new. Called where no caller is waiting for a first token."""
        if self._forecast and self._unfitted >= self._forecast.spread.count / 4:
            self._fit()
            if len(self._samples) <= _FEW:
                self._on_revision()

    def merge(self, samples: Iterable[Sample], since: float) -> None:
        """Take in another worker's samples, and the latest change that it saw."""
        fresh = list(samples)
        self._samples += fresh
        self._unfitted += len(fresh)
        if since > self.since or self._forecast is None:
            self.since = max(self.since, since)
            self._start_over()
        self.refresh()

    def _changed(self, sample: Sample, forecast: Forecast) -> bool:
        for test in (self._slower, self._faster):
            if test.confirmed_by(sample, forecast):
                # By when they began: a burst's slow answers all come last, and that is no change.
                self.since = test.since
                self._slower.reset()
                self._faster.reset()
                return True
        return False

    def _start_over(self) -> None:
        self._forget()
        if self._forecast:
            self._fit()
        self._on_revision()

    def _fit(self) -> None:
        self._forget()
        self._forecast = Forecast.fit(self._samples) if self._samples else None
        self._unfitted = 0

    def _forget(self) -> None:
        """Keep the latest, and a few of each size of prompt, so that a rare size is not crowded out."""
        valid = sorted([s for s in self._samples if s.at >= self.since], key=attrgetter("at"), reverse=True)
        young = [s for s in valid[_FEW:WINDOW] if s.at >= valid[0].at - _MAX_AGE]
        self._samples = valid[:_FEW] + young
        self._by_size = Counter([size_class(s.prompt) for s in self._samples])
        for sample in valid[len(self._samples) :]:
            if self._by_size[size := size_class(sample.prompt)] < _FIRST:
                self._samples.append(sample)
                self._by_size[size] += 1
