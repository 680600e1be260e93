"""Searches over a long array, which end within a few steps."""

import numpy as np
from numpy.typing import NDArray


def next_above(levels: NDArray[np.float64], start: int, limit: float) -> int:
    for k in range(start, len(levels)):
        if levels[k] > limit:
            return k
    return -1


def work(levels: NDArray[np.float64], alarms: dict[str, int]) -> int:
    waits = {name: next_above(levels, start, 0.8) - start for name, start in alarms.items()}
    return sum(waits.values())


def setup() -> tuple[NDArray[np.float64], dict[str, int]]:
    levels = np.random.default_rng(6).random(2_000_000)
    return levels, {f"alarm {k}": 5 * k for k in range(220_000)}
