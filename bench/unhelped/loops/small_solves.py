"""A Kalman filter, with a call of LAPACK on a tiny matrix at each step."""

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]


def work(readings: Array) -> Array:
    motion, noise = np.array([[1.0, 0.1], [0.0, 1.0]]), np.eye(2)
    state, spread = np.zeros(2), np.eye(2)
    for reading in readings:
        state, spread = motion @ state, motion @ spread @ motion.T + 0.01 * noise
        gain = spread @ np.linalg.inv(spread + noise)
        state, spread = state + gain @ (reading - state), spread - gain @ spread
    return state


def setup() -> tuple[Array]:
    return (np.random.default_rng(10).normal(size=(16_000, 2)),)
