"""How long something will take: a typical time that grows with size, and a spread around it."""

import math
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean, median

from msgspec import Struct

from headstart.routing.distribution import Distribution

_NOISE = 0.5  # one sample's assumed relative error, which a slope must stand out from
_SMALL = 16  # sizes under this many tokens are all alike

# Standard errors, for the slopes on prompt, output and backlog. The last needs more: slowness also causes it.
_SIGNIFICANT = (1.5, 1.5, 3.0)
_MIN_BASE = 1 / 20  # of the quickest cell's time, so that no typical time is zero or less


class Sample(Struct, array_like=True, gc=False):
    at: float  # when its attempt began, in Unix seconds
    seconds: float
    cut_short: bool = False  # cancelled, so "at least this slow"
    prompt: int = 0  # uncached tokens
    output: int = 0
    backlog: int = 0  # tokens of other prompts that the target had yet to answer


class Forecast(Struct, frozen=True, eq=False, gc=False):
    base: float
    per_prompt: float  # seconds for each token
    per_output: float
    per_backlog: float
    spread: Distribution  # in multiples of the typical time

    @classmethod
    def fit(cls, samples: Sequence[Sample]) -> "Forecast":
        base, (prompt, output, backlog) = _plane(_cells(samples))
        ratios = [
            (s.seconds / (base + prompt * s.prompt + output * s.output + backlog * s.backlog), s.cut_short)
            for s in samples
        ]
        return cls(base, prompt, output, backlog, Distribution.estimate(ratios))

    def typical(self, prompt: int = 0, output: int = 0, backlog: int = 0) -> float:
        return self.base + self.per_prompt * prompt + self.per_output * output + self.per_backlog * backlog

    def at(self, prompt: int = 0, output: int = 0, backlog: int = 0) -> Distribution:
        return self.spread.scaled(self.typical(prompt, output, backlog))


class _Cell(Struct, gc=False):
    """The middle of the samples of about one size. Medians keep a heavy tail from tilting the fit."""

    sizes: tuple[float, float, float]
    seconds: float
    weight: float  # makes errors count in proportion to the time


def _cells(samples: Sequence[Sample]) -> list[_Cell]:
    octaves: defaultdict[tuple[int, int, int], list[Sample]] = defaultdict(list)
    for s in samples:
        prompt, output, backlog = s.prompt // _SMALL, s.output // _SMALL, s.backlog // _SMALL
        octaves[prompt.bit_length(), output.bit_length(), backlog.bit_length()].append(s)
    return [_cell(alike) for alike in octaves.values()]


def _cell(samples: list[Sample]) -> _Cell:
    ended = [s.seconds for s in samples if not s.cut_short]
    usual = median(ended) if ended else 0.0
    # A wait that was cut short before the usual time says next to nothing.
    seconds = median(ended + [s.seconds for s in samples if s.cut_short and s.seconds > usual])
    sizes = [(s.prompt, s.output, s.backlog) for s in samples]
    prompt, output, backlog = map(median, zip(*sizes, strict=True))
    return _Cell((prompt, output, backlog), seconds, max(1, len(ended)) / seconds**2)


def _plane(cells: list[_Cell]) -> tuple[float, list[float]]:
    """Weighted least squares, one slope at a time on what the others leave unexplained."""
    weights, rest = [cell.weight for cell in cells], [cell.seconds for cell in cells]
    columns = list(zip(*[cell.sizes for cell in cells], strict=True))
    slopes = [0.0] * len(columns)
    varying = [axis for axis, sizes in enumerate(columns) if len(set(sizes)) > 1]
    for axis in varying * len(varying):  # a round for each, so that they settle
        sizes = columns[axis]
        rest = [seconds + slopes[axis] * size for seconds, size in zip(rest, sizes, strict=True)]
        slopes[axis] = _slope(sizes, rest, weights, _SIGNIFICANT[axis])
        rest = [seconds - slopes[axis] * size for seconds, size in zip(rest, sizes, strict=True)]
    return max(fmean(rest, weights), min(cell.seconds for cell in cells) * _MIN_BASE), slopes


def _slope(sizes: Sequence[float], seconds: list[float], weights: list[float], errors: float) -> float:
    """Zero unless it is positive by this many standard errors."""
    centre, leverage, rise = fmean(sizes, weights), 0.0, 0.0
    for size, time, weight in zip(sizes, seconds, weights, strict=True):
        leverage += weight * (size - centre) ** 2
        rise += weight * (size - centre) * time
    return rise / leverage if rise > errors * _NOISE * math.sqrt(leverage) else 0.0
