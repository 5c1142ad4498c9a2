"""Milliseconds a token, fitted so that a few very slow calls do not sway the result."""

import math
from typing import Literal, TypeAlias

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Basis: TypeAlias = Literal["measured", "fitted", "assumed"]

_MAX_PAIRS = 20_000  # of points, which bounds the work of a fit
_MIN_NOISE_MS = 1.0
_MIN_SPREAD = 32  # tokens; a smaller change says more about drift than about cost
_PRECISION = 0.1  # the standard error, as a share of the rate, up to which a fit is believed
_MAD_TO_DEVIATION = 1.48  # from the median absolute deviation to a normal's standard one


class Rate(Struct, frozen=True):
    ms: float  # for each token
    basis: Basis
    error: float = 0.0  # a fit's standard error


def fit_rate(tokens: Floats, waits: Floats, assumed: float) -> Rate:
    """The slope of the waits on the tokens or, where these vary too little to show it, the assumed one."""
    if np.ptp(tokens) <= _MIN_SPREAD:
        return Rate(assumed, "assumed")
    slope = _median_slope(tokens, waits)
    rest = waits - slope * tokens
    noise = max(_MAD_TO_DEVIATION * float(np.median(np.abs(rest - np.median(rest)))), _MIN_NOISE_MS)
    error = noise / (float(tokens.std()) * math.sqrt(len(tokens)))
    if error <= _PRECISION * max(slope, assumed):
        return Rate(max(slope, 0.0), "fitted", error)
    plausible = min(max(assumed, slope - 2 * error), slope + 2 * error)  # a loose fit still bounds it
    return Rate(max(plausible, 0.0), "assumed")


def _median_slope(x: Floats, y: Floats) -> float:
    """Of the lines through pairs of points, each weighted by its width (Jaeckel's estimator)."""
    count = len(x)
    shifts = np.unique(np.linspace(1, count - 1, max(1, _MAX_PAIRS // count)).astype(int))
    others = (np.arange(count) + shifts[:, None]) % count
    widths, rises = (x[others] - x).ravel(), (y[others] - y).ravel()
    apart = widths != 0
    slopes, weights = rises[apart] / widths[apart], np.abs(widths[apart])
    return float(np.quantile(slopes, 0.5, weights=weights, method="inverted_cdf"))
