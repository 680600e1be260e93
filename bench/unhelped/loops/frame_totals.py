"""Large arrays that are added up and put through a ufunc, at the speed of memory."""

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float32]


def work(frames: Array, total: Array, rounds: int) -> Array:
    for k in range(rounds):
        total += np.exp(frames[k % len(frames)])
    return total[::1000]


def setup() -> tuple[Array, Array, int]:
    frames = np.random.default_rng(9).random((8, 300_000), np.float32)
    return frames, np.zeros(300_000, np.float32), 900
