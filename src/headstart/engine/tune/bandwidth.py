"""How fast this machine reads memory. A decoding step reads every weight, so this bounds its speed."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

_BYTES = 512 << 20  # beyond any processor's cache
_PASSES = 5


def read_bandwidth(threads: int) -> float:
    """Bytes a second, in the best of a few passes."""
    shares = np.array_split(np.ones(_BYTES, np.uint8), threads)
    seconds = []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(_PASSES):
            began = time.perf_counter()
            list(pool.map(np.max, shares))  # vectorized, and outside the interpreter's lock
            seconds.append(time.perf_counter() - began)
    return _BYTES / min(seconds)
