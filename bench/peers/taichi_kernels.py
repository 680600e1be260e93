"""The programs as Taichi's kernels, on its CPU threads and in place on NumPy's arrays.

As for Numba, the innermost loops are contiguous and there is no fast math. Taichi has no `erf`, so
Black-Scholes is missing. Taichi reads the annotations as the kernels are defined.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import taichi as ti

from bench.programs import FOURIER_STEPS
from liftgpu.runtime.support.cores import thread_count

THREADS = thread_count()
ti.init(
    ti.cpu, default_fp=ti.f64, fast_math=False, cpu_max_num_threads=THREADS, offline_cache=False
)

Array = ti.types.ndarray()
_STRIP = 32  # the rows of a transpose that are written together


@ti.kernel
def sine_cosine(angles: Array, out: Array):
    for i in range(out.shape[0]):
        out[i] = ti.sin(angles[i]) + ti.cos(angles[i])


@ti.kernel
def mandelbrot(limit: int, out: Array):
    height, width = out.shape
    dx, dy = 3.0 / width, 3.0 / height
    ti.loop_config(block_dim=1)
    for row in range(height):
        for column in range(width):
            cx, cy = -2.0 + column * dx, -1.5 + row * dy
            x, y, n = 0.0, 0.0, 0
            while n < limit and x * x + y * y <= 4.0:
                x, y = x * x - y * y + cx, 2.0 * x * y + cy
                n += 1
            out[row, column] = n


@ti.kernel
def fourier(out: Array):
    dx = 2.0 / FOURIER_STEPS
    for i in range(out.shape[1]):
        omega, cosines, sines = math.pi * i, 0.0, 0.0
        for k in range(FOURIER_STEPS + 1):
            x = k * dx
            weight = (x + 1.0) ** x * (0.5 if k == 0 or k == FOURIER_STEPS else 1.0)
            cosines += weight * ti.cos(omega * x)
            sines += weight * ti.sin(omega * x)
        out[0, i], out[1, i] = cosines * dx, sines * dx


@ti.func
def _times(a, b):
    product = a * b
    low, high = product & 65535, product >> 16
    return ti.u32(ti.select(product, low - high + ti.select(low < high, 1, 0), 1 - a - b) & 65535)


@ti.kernel
def idea(plain: Array, keys: Array, out: Array):
    for block in range(plain.shape[0] // 8):
        at = 8 * block
        a, b, c, d = (
            ti.u32(plain[at]) << 8 | plain[at + 1],
            ti.u32(plain[at + 2]) << 8 | plain[at + 3],
            ti.u32(plain[at + 4]) << 8 | plain[at + 5],
            ti.u32(plain[at + 6]) << 8 | plain[at + 7],
        )
        for k in ti.static(range(0, 48, 6)):
            a, b = _times(a, keys[k]), (b + keys[k + 1]) & 65535
            c, d = (c + keys[k + 2]) & 65535, _times(d, keys[k + 3])
            e = _times(a ^ c, keys[k + 4])
            f = _times(((b ^ d) + e) & 65535, keys[k + 5])
            e = (e + f) & 65535
            a, b, c, d = a ^ f, c ^ f, b ^ e, d ^ e
        words = ti.Vector([_times(a, keys[48]), c + keys[49], b + keys[50], _times(d, keys[51])])
        for k in ti.static(range(4)):
            out[at + 2 * k], out[at + 2 * k + 1] = ti.u8(words[k] >> 8), ti.u8(words[k])


@ti.func
def _next_state(grid: ti.template(), up, y, down, left, x, right):
    count = grid[up, left] + grid[up, x] + grid[up, right] + grid[y, left] + grid[y, right]
    count += grid[down, left] + grid[down, x] + grid[down, right]
    return ti.u8((count | grid[y, x]) == 3)


@ti.kernel
def _generation(grid: Array, following: Array):
    for y in range(grid.shape[0]):
        height, last = grid.shape[0], grid.shape[1] - 1
        up, down = (y - 1) % height, (y + 1) % height
        for x in range(1, last):
            following[y, x] = _next_state(grid, up, y, down, x - 1, x, x + 1)
        following[y, 0] = _next_state(grid, up, y, down, last, 0, 1)
        following[y, last] = _next_state(grid, up, y, down, last - 1, last, 0)


def life(start, generations, out):
    grid, following = (np.empty_like(out), out) if generations % 2 else (out, np.empty_like(out))
    grid[:] = start
    for _ in range(generations):
        _generation(grid, following)
        grid, following = following, grid


@ti.kernel
def gemm(alpha: float, beta: float, a: Array, b: Array, c: Array):
    for i in range(c.shape[0]):
        for j in range(c.shape[1]):
            c[i, j] = c[i, j] * beta
        for k in range(a.shape[1]):
            scale = alpha * a[i, k]
            for j in range(c.shape[1]):
                c[i, j] = c[i, j] + scale * b[k, j]  # `+=` would be atomic


@ti.kernel
def _syrk(alpha: float, beta: float, columns: Array, c: Array):
    ti.loop_config(block_dim=1)
    for i in range(c.shape[0]):
        for j in range(i + 1):
            c[i, j] = c[i, j] * beta
        for k in range(columns.shape[0]):
            scale = alpha * columns[k, i]
            for j in range(i + 1):
                c[i, j] = c[i, j] + scale * columns[k, j]


def syrk(alpha, beta, a, c):
    _syrk(alpha, beta, np.ascontiguousarray(a.T), c)


@ti.kernel
def mvt(a: Array, x1: Array, x2: Array, y1: Array, y2: Array):
    n = x1.shape[0]
    for i in range(n):
        total = x1[i]
        for j in range(n):
            total += a[i, j] * y1[j]
        x1[i] = total
    ti.loop_config(block_dim=1)
    for band in range(THREADS):
        for j in range(n):
            scale = y2[j]
            for i in range(n * band // THREADS, n * (band + 1) // THREADS):
                x2[i] = x2[i] + a[j, i] * scale


@ti.kernel
def gesummv(alpha: float, beta: float, a: Array, b: Array, ax: Array, x: Array, y: Array):
    for i in range(x.shape[0]):
        first, second = 0.0, 0.0
        for j in range(x.shape[0]):
            first += a[i, j] * x[j]
            second += b[i, j] * x[j]
        ax[i], y[i] = first, alpha * first + beta * second


@ti.kernel
def _jacobi_sweep(a: Array, b: Array):
    for i in range(1, a.shape[0] - 1):
        for j in range(1, a.shape[1] - 1):
            b[i, j] = 0.2 * (a[i, j] + a[i, j - 1] + a[i, j + 1] + a[i + 1, j] + a[i - 1, j])


def jacobi_2d(steps, a, b):
    for _ in range(steps):
        _jacobi_sweep(a, b)
        _jacobi_sweep(b, a)


@ti.kernel
def _heat_sweep(a: Array, b: Array):
    ti.loop_config(block_dim=4)
    for i in range(1, a.shape[0] - 1):
        for j in range(1, a.shape[1] - 1):
            for k in range(1, a.shape[2] - 1):
                here = a[i, j, k]
                b[i, j, k] = (
                    0.125 * (a[i + 1, j, k] - 2.0 * here + a[i - 1, j, k])
                    + 0.125 * (a[i, j + 1, k] - 2.0 * here + a[i, j - 1, k])
                    + 0.125 * (a[i, j, k + 1] - 2.0 * here + a[i, j, k - 1])
                    + here
                )


def heat_3d(steps, a, b):
    for _ in range(steps):
        _heat_sweep(a, b)
        _heat_sweep(b, a)


@ti.kernel
def matrix_product(a: Array, b: Array, out: Array):
    for i in range(a.shape[0]):
        for j in range(b.shape[1]):
            out[i, j] = 0
        for k in range(a.shape[1]):
            scale = a[i, k]
            for j in range(b.shape[1]):
                out[i, j] = out[i, j] + scale * b[k, j]


@ti.kernel
def n_body(
    position: ti.types.ndarray(ti.math.vec3), mass: Array, out: ti.types.ndarray(ti.math.vec3)
):
    for i in range(mass.shape[0]):
        here, total = position[i], ti.math.vec3(0)
        for j in range(mass.shape[0]):
            apart = position[j] - here
            square = apart.norm_sqr() + 1e-4
            total += apart * (mass[j] / (square * ti.sqrt(square)))
        out[i] = total


@ti.kernel
def stencil(u: Array, out: Array):
    for y in range(1, u.shape[0] - 1):
        for x in range(1, u.shape[1] - 1):
            out[y, x] = 0.25 * (u[y - 1, x] + u[y + 1, x] + u[y, x - 1] + u[y, x + 1])


@ti.kernel
def convolution_2d(image: Array, weights: Array, out: Array):
    for y in range(out.shape[0]):
        for x in range(out.shape[1]):
            out[y, x] = 0
        for j in range(weights.shape[0]):
            for k in range(weights.shape[1]):
                weight = weights[j, k]
                for x in range(out.shape[1]):
                    out[y, x] = out[y, x] + image[y + j, x + k] * weight


@ti.kernel
def sparse_product(starts: Array, columns: Array, values: Array, x: Array, out: Array):
    for i in range(out.shape[0]):
        total = 0.0
        for k in range(starts[i], starts[i + 1]):
            total += values[k] * x[columns[k]]
        out[i] = total


@ti.kernel
def _tally(samples: Array, tallies: Array):
    ti.loop_config(block_dim=1)
    for thread in range(THREADS):
        n, bins = ti.i64(samples.shape[0]), tallies.shape[1]
        for i in range(ti.i32(n * thread // THREADS), ti.i32(n * (thread + 1) // THREADS)):
            k = int(samples[i] * bins)
            tallies[thread, k] = tallies[thread, k] + 1


def histogram(samples, counts):
    _tally(samples, tallies := np.zeros((THREADS, len(counts)), counts.dtype))
    counts += tallies.sum(axis=0)


@ti.kernel
def _nearest_centre(points: Array, centres: Array, out: Array, dimensions: ti.template()):
    for i in range(points.shape[0]):
        best, least = 0, math.inf
        for c in range(centres.shape[0]):
            distance = 0.0
            for k in ti.static(range(dimensions)):
                distance += (points[i, k] - centres[c, k]) ** 2
            if distance < least:
                best, least = c, distance
        out[i] = best


def nearest_centre(points, centres, out):
    _nearest_centre(points, centres, out, points.shape[1])


@ti.kernel
def _distances(a: Array, columns: Array, out: Array):
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] = 0
        for k in range(a.shape[1]):
            here = a[i, k]
            for j in range(out.shape[1]):
                out[i, j] = out[i, j] + (here - columns[k, j]) ** 2
        for j in range(out.shape[1]):
            out[i, j] = ti.sqrt(out[i, j])


def distances(a, b, out):
    _distances(a, np.ascontiguousarray(b.T), out)


@ti.kernel
def transpose(a: Array, out: Array):
    ti.loop_config(block_dim=1)
    for strip in range((a.shape[1] + _STRIP - 1) // _STRIP):
        for i in range(a.shape[0]):
            for j in range(_STRIP * strip, ti.min(_STRIP * (strip + 1), a.shape[1])):
                out[j, i] = a[i, j]


@ti.kernel
def dot(a: Array, b: Array) -> float:
    total = 0.0
    for i in range(a.shape[0]):
        total += a[i] * b[i]
    return total


def contender(name: str) -> Callable[..., Any] | None:
    return globals().get(name)
