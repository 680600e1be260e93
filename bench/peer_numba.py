"""The programs under Numba, with `prange` where the marked loop is. Serial, it is a plain range."""

from __future__ import annotations

import math
from collections.abc import Callable
from types import FunctionType, SimpleNamespace
from typing import Any

import numba
import numpy as np
from numba import prange

from bench import programs
from bench.programs import Array


def _next_state(grid: Array, y: int, x: int) -> int:
    """With no division, which Numba would not remove."""
    height, width = grid.shape
    up, down = y - 1 if y else height - 1, y + 1 if y + 1 < height else 0
    left, right = x - 1 if x else width - 1, x + 1 if x + 1 < width else 0
    count = grid[up, left] + grid[up, x] + grid[up, right] + grid[y, left] + grid[y, right]
    count += grid[down, left] + grid[down, x] + grid[down, right]
    return 1 if count | grid[y, x] == 3 else 0


def helpers(jit: Callable[[Any], Any]) -> SimpleNamespace:
    """The programs' own helpers, each compiled by `jit` and calling the others' compiled forms."""
    # Numba's `int` of a uint8 is a uint8.
    namespace = {**vars(programs), "next_state": _next_state, "int": numba.int64}
    for name, function in namespace.items():
        if isinstance(function, FunctionType):
            namespace[name] = jit(FunctionType(function.__code__, namespace))
    return SimpleNamespace(**namespace)


_helpers = helpers(numba.njit(error_model="numpy"))
escape_time, trapezoid = _helpers.escape_time, _helpers.trapezoid
idea_block, next_state = _helpers.idea_block, _helpers.next_state


def sine_cosine(angles: Array, out: Array) -> None:
    for i in prange(len(angles)):
        out[i] = math.sin(angles[i]) + math.cos(angles[i])


def mandelbrot(limit: int, out: Array) -> None:
    height, width = out.shape
    dx, dy = 3.0 / width, 3.0 / height
    # Rows differ greatly in cost, so they are dealt out one at a time.
    before = numba.set_parallel_chunksize(1)
    for y in prange(height):
        for x in range(width):
            out[y, x] = escape_time(-2.0 + x * dx, -1.5 + y * dy, limit)
    numba.set_parallel_chunksize(before)


def fourier(out: Array) -> None:
    for i in prange(out.shape[1]):
        out[0, i] = trapezoid(math.pi * i, False)
        out[1, i] = trapezoid(math.pi * i, True)


def idea(plain: Array, keys: Array, out: Array) -> None:
    for block in prange(len(plain) // 8):
        idea_block(plain, keys, out, 8 * numba.int64(block))


def life(start: Array, generations: int, out: Array) -> None:
    out[:] = start
    grid, following = out, np.empty_like(out)
    for _ in range(generations):
        for y in prange(grid.shape[0]):
            for x in range(grid.shape[1]):
                following[y, x] = next_state(grid, numba.int64(y), x)
        grid, following = following, grid
    if generations % 2:
        out[:] = grid


def contender(name: str, parallel: bool) -> Callable[..., None]:
    function: Callable[..., None] = numba.njit(parallel=parallel)(globals()[name])
    return function
