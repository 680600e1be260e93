"""A numeric loop whose helper keeps its results in a dict."""

import math

import numpy as np
from numpy.typing import NDArray


def log_factorial(n: int, known: dict[int, float]) -> float:
    if n not in known:
        known[n] = math.lgamma(n + 1)
    return known[n]


def work(counts: NDArray[np.int64], rate: float) -> float:
    known: dict[int, float] = {}
    likelihood = 0.0
    for i in range(len(counts)):
        count = int(counts[i])
        likelihood += count * math.log(rate) - rate - log_factorial(count, known)
    return likelihood


def setup() -> tuple[NDArray[np.int64], float]:
    return np.random.default_rng(11).poisson(6, 800_000), 6.0
