"""The time loops under Numba, written so that each row vectorises.

Only the sum has `fastmath`, so the grids have CPython's bits.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba import prange

from bench.peers.numba_prange import compiled
from bench.programs import Array


def _relax(u: Array, v: Array, y: int) -> None:
    for x in range(u.shape[1] - 2):
        v[y, x + 1] = 0.25 * (u[y - 1, x + 1] + u[y + 1, x + 1] + u[y, x] + u[y, x + 2])


def _squares(u: Array, v: Array, y: int) -> float:
    total = 0.0
    for x in range(u.shape[1] - 2):
        step = v[y, x + 1] - u[y, x + 1]
        total += step * step
    return total


def _greatest(u: Array, v: Array, y: int) -> float:
    """LLVM vectorises the greatest of integers, and these doubles sort as their bits do."""
    bits: Any = 0
    for x in range(u.shape[1] - 2):
        bits = max(bits, np.float64(abs(v[y, x + 1] - u[y, x + 1])).view(np.int64))
    greatest: float = np.int64(bits).view(np.float64)
    return greatest


relax, greatest = (numba.njit(x, forceinline=True) for x in (_relax, _greatest))
squares = numba.njit(_squares, fastmath=True, forceinline=True)


def swap(steps: int, u: Array, v: Array) -> None:
    for _ in range(steps):
        for y in prange(1, len(u) - 1):
            relax(u, v, numba.int64(y))
        u, v = v, u


def until_sum(steps: int, u: Array, v: Array, tolerance: float) -> float:
    change = 0.0
    for _ in range(steps):
        change = 0.0
        for y in prange(1, len(u) - 1):
            relax(u, v, numba.int64(y))
            change += squares(u, v, numba.int64(y))
        u, v = v, u
        if change < tolerance:
            break
    return change


def until_maximum(steps: int, u: Array, v: Array, tolerance: float) -> float:
    change = 0.0
    for _ in range(steps):
        change = 0.0
        for y in prange(1, len(u) - 1):
            relax(u, v, numba.int64(y))
            change = max(change, greatest(u, v, numba.int64(y)))
        u, v = v, u
        if change < tolerance:
            break
    return change


@functools.cache
def contender(name: str, parallel: bool) -> Callable[..., Any]:
    """Numba is quicker with loops than with whole arrays, so it gets loops for those too."""
    if name == "whole_arrays":
        return contender("swap", parallel)
    return compiled(globals()[name], parallel)
