"""The programs under Numba's `prange`. Serial, it is a plain range.

Loops are ordered so that the innermost is contiguous and can be vectorised. Every sum but the dot
product keeps the order of its terms, and there is no `fastmath`, so the answers are CPython's.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba import prange

from bench.peers.numba_helpers import helpers
from bench.programs import Array
from liftgpu.runtime.support.cores import thread_count

_helpers = helpers(numba.njit(error_model="numpy"))
escape_time, trapezoid = _helpers.escape_time, _helpers.trapezoid
idea_block, next_state = _helpers.idea_block, _helpers.next_state
normal_share = _helpers.normal_share

_STRIP = 32  # the rows of a transpose that are written together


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
    """Only the ends of a row wrap around, so the rest can be vectorised."""
    height, width = out.shape
    out[:] = start
    grid, following = out, np.empty_like(out)
    for _ in range(generations):
        for index in prange(height):
            y = numba.int64(index)
            above, row, below = grid[y - 1], grid[y], grid[(y + 1) % height]
            inner = following[y, 1:-1]
            for x in range(len(inner)):
                count = above[x] + above[x + 1] + above[x + 2] + row[x] + row[x + 2]
                count += below[x] + below[x + 1] + below[x + 2]
                inner[x] = numba.uint8(count | row[x + 1]) == 3
            following[y, 0] = next_state(grid, y, 0)
            following[y, width - 1] = next_state(grid, y, width - 1)
        grid, following = following, grid
    if generations % 2:
        out[:] = grid


def gemm(alpha: float, beta: float, a: Array, b: Array, c: Array) -> None:
    for i in prange(c.shape[0]):
        for j in range(c.shape[1]):
            c[i, j] *= beta
        for k in range(a.shape[1]):
            scale = alpha * a[i, k]
            for j in range(c.shape[1]):
                c[i, j] += scale * b[k, j]


def syrk(alpha: float, beta: float, a: Array, c: Array) -> None:
    columns = np.ascontiguousarray(a.T)
    before = numba.set_parallel_chunksize(1)
    for i in prange(len(a)):
        row = c[i, : numba.int64(i) + 1]
        for j in range(len(row)):
            row[j] *= beta
        for k in range(a.shape[1]):
            scale = alpha * a[i, k]
            for j in range(len(row)):
                row[j] += scale * columns[k, j]
    numba.set_parallel_chunksize(before)


def mvt(a: Array, x1: Array, x2: Array, y1: Array, y2: Array) -> None:
    n, threads = len(x1), numba.get_num_threads()
    for i in prange(n):
        total = x1[i]
        for j in range(n):
            total += a[i, j] * y1[j]
        x1[i] = total
    # Each thread takes a band of columns, and goes down it row by row.
    for band in prange(threads):
        first, last = n * numba.int64(band) // threads, n * (numba.int64(band) + 1) // threads
        totals = x2[first:last].copy()
        for j in range(n):
            row, scale = a[j, first:last], y2[j]
            for k in range(len(totals)):
                totals[k] += row[k] * scale
        x2[first:last] = totals


def gesummv(alpha: float, beta: float, a: Array, b: Array, ax: Array, x: Array, y: Array) -> None:
    for i in prange(len(x)):
        first = second = 0.0
        for j in range(len(x)):
            first += a[i, j] * x[j]
            second += b[i, j] * x[j]
        ax[i] = first
        y[i] = alpha * first + beta * second


def jacobi_2d(steps: int, a: Array, b: Array) -> None:
    for _ in range(2 * steps):
        for i in prange(1, a.shape[0] - 1):
            above, row, below, out = a[i - 1], a[i], a[i + 1], b[i]
            for j in range(len(row) - 2):
                level = row[j + 1] + row[j] + row[j + 2]
                out[j + 1] = 0.2 * (level + below[j + 1] + above[j + 1])
        a, b = b, a


def heat_3d(steps: int, a: Array, b: Array) -> None:
    for _ in range(2 * steps):
        for i in prange(1, a.shape[0] - 1):
            for j in range(1, a.shape[1] - 1):
                front, back, above, below = a[i - 1, j], a[i + 1, j], a[i, j - 1], a[i, j + 1]
                row, out = a[i, j], b[i, j]
                for k in range(len(row) - 2):
                    here = row[k + 1]
                    out[k + 1] = (
                        0.125 * (back[k + 1] - 2.0 * here + front[k + 1])
                        + 0.125 * (below[k + 1] - 2.0 * here + above[k + 1])
                        + 0.125 * (row[k + 2] - 2.0 * here + row[k])
                        + here
                    )
        a, b = b, a


def matrix_product(a: Array, b: Array, out: Array) -> None:
    for i in prange(a.shape[0]):
        out[i] = 0
        for k in range(a.shape[1]):
            scale = a[i, k]
            for j in range(b.shape[1]):
                out[i, j] += scale * b[k, j]


def n_body(position: Array, mass: Array, out: Array) -> None:
    for i in prange(len(mass)):
        x, y, z = position[i, 0], position[i, 1], position[i, 2]
        ax = ay = az = 0.0
        for j in range(len(mass)):
            dx, dy, dz = position[j, 0] - x, position[j, 1] - y, position[j, 2] - z
            square = dx * dx + dy * dy + dz * dz + 1e-4
            pull = mass[j] / (square * math.sqrt(square))
            ax += dx * pull
            ay += dy * pull
            az += dz * pull
        out[i, 0], out[i, 1], out[i, 2] = ax, ay, az


def black_scholes(spot: Array, strike: Array, years: Array, out: Array) -> None:
    rate, volatility = 0.02, 0.3
    for i in prange(len(out)):
        spread = volatility * math.sqrt(years[i])
        d = (math.log(spot[i] / strike[i]) + (rate + volatility**2 / 2) * years[i]) / spread
        discounted = strike[i] * math.exp(-rate * years[i])
        out[i] = spot[i] * normal_share(d) - discounted * normal_share(d - spread)


def stencil(u: Array, out: Array) -> None:
    for y in prange(1, u.shape[0] - 1):
        above, row, below, result = u[y - 1], u[y], u[y + 1], out[y]
        for x in range(len(row) - 2):
            result[x + 1] = 0.25 * (above[x + 1] + below[x + 1] + row[x] + row[x + 2])


def convolution_2d(image: Array, weights: Array, out: Array) -> None:
    for y in prange(out.shape[0]):
        out[y] = 0
        for j in range(weights.shape[0]):
            for k in range(weights.shape[1]):
                row, weight = image[numba.int64(y) + j, k:], weights[j, k]
                for x in range(out.shape[1]):
                    out[y, x] += row[x] * weight


def sparse_product(starts: Array, columns: Array, values: Array, x: Array, out: Array) -> None:
    # Rows are uneven, but a thread's share of them is not.
    for i in prange(len(out)):
        total = 0.0
        for k in range(starts[i], starts[i + 1]):
            total += values[k] * x[columns[k]]
        out[i] = total


def histogram(samples: Array, counts: Array) -> None:
    n, bins, threads = len(samples), len(counts), numba.get_num_threads()
    own = np.empty((threads, bins), counts.dtype)
    for thread in prange(threads):
        tally = np.zeros(bins, counts.dtype)
        first = numba.int64(thread)
        for sample in samples[n * first // threads : n * (first + 1) // threads]:
            tally[int(sample * bins)] += 1
        own[thread] = tally
    for thread in range(threads):
        for k in range(bins):
            counts[k] += own[thread, k]


def nearest_centre(points: Array, centres: Array, out: Array) -> None:
    for i in prange(len(points)):
        best, least = 0, math.inf
        for c in range(len(centres)):
            distance = 0.0
            for k in range(points.shape[1]):
                step = points[i, k] - centres[c, k]
                distance += step * step
            if distance < least:
                best, least = c, distance
        out[i] = best


def distances(a: Array, b: Array, out: Array) -> None:
    columns = np.ascontiguousarray(b.T)
    for i in prange(len(a)):
        out[i] = 0
        for k in range(a.shape[1]):
            here = a[i, k]
            for j in range(len(b)):
                step = here - columns[k, j]
                out[i, j] += step * step
        for j in range(len(b)):
            out[i, j] = math.sqrt(out[i, j])


def transpose(a: Array, out: Array) -> None:
    for strip in prange(-(-a.shape[1] // _STRIP)):
        first = _STRIP * numba.int64(strip)
        for i in range(a.shape[0]):
            for j in range(first, min(first + _STRIP, a.shape[1])):
                out[j, i] = a[i, j]


def dot(a: Array, b: Array) -> float:
    total = 0.0
    for i in prange(len(a)):
        total += a[i] * b[i]
    return total


def compiled(function: Callable[..., Any], parallel: bool) -> Callable[..., Any]:
    numba.set_num_threads(min(thread_count(), numba.config.NUMBA_NUM_THREADS))
    jitted: Callable[..., Any] = numba.njit(function, parallel=parallel, error_model="numpy")
    return jitted


def contender(name: str, parallel: bool) -> Callable[..., Any]:
    return compiled(globals()[name], parallel)
