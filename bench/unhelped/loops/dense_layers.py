"""A network's forward pass, whose time is in BLAS's matrix products."""

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]


def work(signal: Array, weights: Array, passes: int) -> Array:
    for _ in range(passes):
        for layer in range(len(weights)):
            signal[:] = np.tanh(signal @ weights[layer])
    return signal[:2]


def setup() -> tuple[Array, Array, int]:
    generator = np.random.default_rng(7)
    return generator.random((400, 400)), generator.normal(0, 0.04, (6, 400, 400)), 14
