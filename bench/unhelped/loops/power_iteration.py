"""Products of a large matrix with a vector."""

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]


def work(matrix: Array, vector: Array, steps: int) -> Array:
    for _ in range(steps):
        vector[:] = matrix @ vector
        vector /= np.linalg.norm(vector)
    return vector


def setup() -> tuple[Array, Array, int]:
    return np.random.default_rng(8).random((1200, 1200)), np.ones(1200), 1300
