"""How long something will take: a typical time that grows with size, and a spread around it."""

import math
from collections import defaultdict
from collections.abc import Sequence
from statistics import median

from msgspec import Struct

from headstart.routing.distribution import Distribution

_NOISE = 0.5  # one sample's assumed relative error, which a slope must stand out from
_SIGNIFICANT = 1.5  # standard errors
_SMALL = 16  # sizes under this many tokens are all alike


class Sample(Struct, array_like=True, gc=False):
    at: float  # when its attempt began, in Unix seconds
    seconds: float
    cut_short: bool = False  # cancelled, so "at least this slow"
    prompt: int = 0  # uncached tokens
    output: int = 0


class Forecast(Struct, frozen=True, eq=False, gc=False):
    base: float
    per_prompt_token: float
    per_output_token: float
    spread: Distribution  # in multiples of the typical time

    @classmethod
    def fit(cls, samples: Sequence[Sample]) -> "Forecast":
        base, per_prompt, per_output = _plane(_cells(samples))
        ratios = [
            (s.seconds / (base + per_prompt * s.prompt + per_output * s.output), s.cut_short) for s in samples
        ]
        return cls(base, per_prompt, per_output, Distribution.estimate(ratios))

    def typical(self, prompt: int = 0, output: int = 0) -> float:
        return self.base + self.per_prompt_token * prompt + self.per_output_token * output

    def at(self, prompt: int = 0, output: int = 0) -> Distribution:
        return self.spread.scaled(self.typical(prompt, output))


class _Cell(Struct, gc=False):
    """The middle of the samples of about one size. Medians keep a heavy tail from tilting the fit."""

    prompt: float
    output: float
    seconds: float
    weight: float  # makes errors count in proportion to the time


def _cells(samples: Sequence[Sample]) -> list[_Cell]:
    octaves: defaultdict[tuple[int, int], list[Sample]] = defaultdict(list)
    for sample in samples:
        octaves[(sample.prompt // _SMALL).bit_length(), (sample.output // _SMALL).bit_length()].append(sample)
    return [_cell(alike) for alike in octaves.values()]


def _cell(samples: list[Sample]) -> _Cell:
    ended = [s.seconds for s in samples if not s.cut_short]
    usual = median(ended) if ended else 0.0
    # A wait that was cut short before the usual time says next to nothing.
    seconds = median(ended + [s.seconds for s in samples if s.cut_short and s.seconds > usual])
    prompt, output = median([s.prompt for s in samples]), median([s.output for s in samples])
    return _Cell(prompt, output, seconds, max(1, len(ended)) / seconds**2)


def _plane(cells: list[_Cell]) -> tuple[float, float, float]:
    """Weighted least squares, one slope at a time on what the other leaves unexplained."""
    per_prompt = per_output = 0.0
    for _ in range(3):
        per_output = _slope([(c.output, c.seconds - per_prompt * c.prompt, c.weight) for c in cells])
        per_prompt = _slope([(c.prompt, c.seconds - per_output * c.output, c.weight) for c in cells])
    rest = sum(c.weight * (c.seconds - per_prompt * c.prompt - per_output * c.output) for c in cells)
    base = rest / sum(c.weight for c in cells)
    return max(base, min(c.seconds for c in cells) / 20), per_prompt, per_output


def _slope(points: list[tuple[float, float, float]]) -> float:
    """Zero unless it is clearly positive."""
    centre = sum(x * weight for x, _, weight in points) / sum(weight for _, _, weight in points)
    leverage = sum(weight * (x - centre) ** 2 for x, _, weight in points)
    rise = sum(weight * (x - centre) * y for x, y, weight in points)
    clear = len({x for x, _, _ in points}) > 1 and rise > _SIGNIFICANT * _NOISE * math.sqrt(leverage)
    return rise / leverage if clear else 0.0
