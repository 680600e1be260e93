"""The programs ported to numba-cuda, with each copy placed by hand."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from bench.peer_numba import helpers
from bench.programs import Array

vars(np).setdefault("row_stack", np.vstack)  # numba-cuda names it, and NumPy 2.5 removed it

from numba import cuda  # noqa: E402

warnings.filterwarnings("ignore", "(?s).*Grid size")  # on the samples that check it

_helpers = helpers(cuda.jit(device=True))
escape_time, trapezoid = _helpers.escape_time, _helpers.trapezoid
idea_block, next_state = _helpers.idea_block, _helpers.next_state


def _kernel(function: Callable[..., None]) -> Any:
    return cuda.jit(function)


def _line(length: int) -> tuple[int, int]:
    return -(-length // 256), 256


def _plane(grid: Array) -> tuple[tuple[int, int], tuple[int, int]]:
    return (-(-grid.shape[1] // 32), -(-grid.shape[0] // 8)), (32, 8)


@_kernel
def _sine_cosine(angles: Array, out: Array) -> None:
    i = cuda.grid(1)
    if i < len(angles):
        out[i] = math.sin(angles[i]) + math.cos(angles[i])


@_kernel
def _mandelbrot(limit: int, dx: float, dy: float, out: Array) -> None:
    x, y = cuda.grid(2)
    if y < out.shape[0] and x < out.shape[1]:
        out[y, x] = escape_time(-2.0 + x * dx, -1.5 + y * dy, limit)


@_kernel
def _fourier(out: Array) -> None:
    i = cuda.grid(1)
    if i < out.shape[1]:
        out[0, i] = trapezoid(math.pi * i, False)
        out[1, i] = trapezoid(math.pi * i, True)


@_kernel
def _idea(plain: Array, keys: Array, out: Array) -> None:
    at = 8 * cuda.grid(1)
    if at < len(plain):
        idea_block(plain, keys, out, at)


@_kernel
def _life(grid: Array, following: Array) -> None:
    x, y = cuda.grid(2)
    if y < grid.shape[0] and x < grid.shape[1]:
        following[y, x] = next_state(grid, y, x)


def sine_cosine(angles: Array, out: Array) -> None:
    result = cuda.device_array_like(out)
    _sine_cosine[_line(len(angles))](cuda.to_device(angles), result)
    result.copy_to_host(out)


def mandelbrot(limit: int, out: Array) -> None:
    result = cuda.device_array_like(out)
    _mandelbrot[_plane(out)](limit, 3.0 / out.shape[1], 3.0 / out.shape[0], result)
    result.copy_to_host(out)


def fourier(out: Array) -> None:
    result = cuda.device_array_like(out)
    _fourier[_line(out.shape[1])](result)
    result.copy_to_host(out)


def idea(plain: Array, keys: Array, out: Array) -> None:
    result = cuda.device_array_like(out)
    _idea[_line(len(plain) // 8)](cuda.to_device(plain), cuda.to_device(keys), result)
    result.copy_to_host(out)


def life(start: Array, generations: int, out: Array) -> None:
    grid, following = cuda.to_device(start), cuda.device_array_like(start)
    step = _life[_plane(start)]
    for _ in range(generations):
        step(grid, following)
        grid, following = following, grid
    grid.copy_to_host(out)


def contender(name: str) -> Callable[..., None]:
    function: Callable[..., None] = globals()[name]
    return function
