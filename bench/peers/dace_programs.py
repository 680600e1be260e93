"""The programs for DaCe's CPU target, as maps that its `auto_optimize` then transforms.

As for Numba, the innermost loops are contiguous, and there is no fast math and no BLAS. The C++
compiler may fuse. DaCe reads the annotations as the programs are defined.
"""

import inspect
import math
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import dace
import numpy as np
from dace import float32, float64, int32, int64, uint8, uint16
from dace.transformation.auto.auto_optimize import auto_optimize

from bench.programs import FOURIER_STEPS
from liftgpu.runtime.support.cores import thread_count

N, M, K, L = (dace.symbol(name, int64) for name in "NMKL")
THREADS = thread_count()
_STRIP = 32  # the rows of a transpose that are written together
_ONE_AT_A_TIME = ("mandelbrot", "syrk")  # their rows differ greatly in cost


def sine_cosine(angles: float64[N], out: float64[N]):
    out[:] = np.sin(angles) + np.cos(angles)


def mandelbrot(limit: int64, out: int32[N, M]):
    for row, column in dace.map[0:N, 0:M]:
        with dace.tasklet:
            most << limit
            steps >> out[row, column]
            cx = -2.0 + column * (3.0 / M)
            cy = -1.5 + row * (3.0 / N)
            x = 0.0
            y = 0.0
            steps = 0
            while steps < most and x * x + y * y <= 4.0:
                following = x * x - y * y + cx
                y = 2.0 * x * y + cy
                x = following
                steps += 1


def fourier(out: float64[2, N]):
    for i in dace.map[0:N]:
        omega = math.pi * i
        cosines = (1.0 + 9.0 * np.cos(omega * 2.0)) / 2.0
        sines = 9.0 * np.sin(omega * 2.0) / 2.0
        for k in range(1, FOURIER_STEPS):
            x = k * (2.0 / FOURIER_STEPS)
            weight = (x + 1.0) ** x
            cosines += weight * np.cos(omega * x)
            sines += weight * np.sin(omega * x)
        out[0, i] = cosines * (2.0 / FOURIER_STEPS)
        out[1, i] = sines * (2.0 / FOURIER_STEPS)


@dace.program
def _times(a: int64, b: int64):
    return (((a - 1) & 65535) + 1) * (((b - 1) & 65535) + 1) % 65537 & 65535


def idea(plain: uint8[N], keys: uint16[52], out: uint8[N]):
    for block in dace.map[0 : N // 8]:
        words = np.empty(4, int64)
        for w in range(4):
            words[w] = dace.int64(plain[8 * block + 2 * w]) * 256 + plain[8 * block + 2 * w + 1]
        for k in range(0, 43, 6):
            a = _times(words[0], dace.int64(keys[k]))
            b = (words[1] + keys[k + 1]) & 65535
            c = (words[2] + keys[k + 2]) & 65535
            d = _times(words[3], dace.int64(keys[k + 3]))
            e = _times(a ^ c, dace.int64(keys[k + 4]))
            f = _times((b ^ d) + e, dace.int64(keys[k + 5]))
            g = (e + f) & 65535
            words[0] = a ^ f
            words[1] = c ^ f
            words[2] = b ^ g
            words[3] = d ^ g
        last = np.empty(4, int64)
        last[0] = _times(words[0], dace.int64(keys[48]))
        last[1] = words[2] + keys[49]
        last[2] = words[1] + keys[50]
        last[3] = _times(words[3], dace.int64(keys[51]))
        for w in range(4):
            out[8 * block + 2 * w] = (last[w] >> 8) & 255
            out[8 * block + 2 * w + 1] = last[w] & 255


@dace.program
def _generation(grid: uint8[K, L], following: uint8[K, L]):
    """Both have a border, which repeats the opposite edge."""
    for x in range(L):
        grid[0, x] = grid[K - 2, x]
        grid[K - 1, x] = grid[1, x]
    for y in range(K):
        grid[y, 0] = grid[y, L - 2]
        grid[y, L - 1] = grid[y, 1]
    for y, x in dace.map[1 : K - 1, 1 : L - 1]:
        with dace.tasklet:
            near << grid[y - 1 : y + 2, x - 1 : x + 2]
            state >> following[y, x]
            above = near[0, 0] + near[0, 1] + near[0, 2]
            below = near[2, 0] + near[2, 1] + near[2, 2]
            state = (((above + below + near[1, 0] + near[1, 2]) | near[1, 1]) & 255) == 3


def life(start: uint8[N, M], generations: int64, out: uint8[N, M]):
    grid = np.zeros((N + 2, M + 2), uint8)
    following = np.zeros((N + 2, M + 2), uint8)
    grid[1:-1, 1:-1] = start
    for _ in range(generations // 2):
        _generation(grid, following)
        _generation(following, grid)
    if generations % 2 == 1:
        _generation(grid, following)
        grid[:] = following
    out[:] = grid[1:-1, 1:-1]


def gemm(alpha: float64, beta: float64, a: float64[N, K], b: float64[K, M], c: float64[N, M]):
    for i in dace.map[0:N]:
        for j in range(M):
            c[i, j] = c[i, j] * beta
        for k in range(K):
            scale = alpha * a[i, k]
            for j in range(M):
                c[i, j] = c[i, j] + scale * b[k, j]  # `+=` would be atomic


def syrk(alpha: float64, beta: float64, a: float64[N, K], c: float64[N, N]):
    columns = np.empty((K, N), float64)
    for k, i in dace.map[0:K, 0:N]:
        columns[k, i] = a[i, k]
    for i in dace.map[0:N]:
        for j in range(i + 1):
            c[i, j] = c[i, j] * beta
        for k in range(K):
            scale = alpha * a[i, k]
            for j in range(i + 1):
                c[i, j] = c[i, j] + scale * columns[k, j]


def mvt(a: float64[N, N], x1: float64[N], x2: float64[N], y1: float64[N], y2: float64[N]):
    for i in dace.map[0:N]:
        total = 0.0
        for j in range(N):
            total += a[i, j] * y1[j]
        x1[i] = x1[i] + total
    for band in dace.map[0:THREADS]:
        for j in range(N):
            for k in range(N * band // THREADS, N * (band + 1) // THREADS):
                x2[k] = x2[k] + a[j, k] * y2[j]


def gesummv(
    alpha: float64,
    beta: float64,
    a: float64[N, N],
    b: float64[N, N],
    ax: float64[N],
    x: float64[N],
    y: float64[N],
):
    for i in dace.map[0:N]:
        first = 0.0
        second = 0.0
        for j in range(N):
            first += a[i, j] * x[j]
            second += b[i, j] * x[j]
        ax[i] = first
        y[i] = alpha * first + beta * second


@dace.program
def _jacobi_sweep(a: float64[N, M], b: float64[N, M]):
    for i, j in dace.map[1 : N - 1, 1 : M - 1]:
        b[i, j] = 0.2 * (a[i, j] + a[i, j - 1] + a[i, j + 1] + a[i + 1, j] + a[i - 1, j])


def jacobi_2d(steps: int64, a: float64[N, M], b: float64[N, M]):
    for _ in range(steps):
        _jacobi_sweep(a, b)
        _jacobi_sweep(b, a)


@dace.program
def _heat_sweep(a: float64[N, M, K], b: float64[N, M, K]):
    for i, j, k in dace.map[1 : N - 1, 1 : M - 1, 1 : K - 1]:
        b[i, j, k] = (
            0.125 * (a[i + 1, j, k] - 2.0 * a[i, j, k] + a[i - 1, j, k])
            + 0.125 * (a[i, j + 1, k] - 2.0 * a[i, j, k] + a[i, j - 1, k])
            + 0.125 * (a[i, j, k + 1] - 2.0 * a[i, j, k] + a[i, j, k - 1])
            + a[i, j, k]
        )


def heat_3d(steps: int64, a: float64[N, M, K], b: float64[N, M, K]):
    for _ in range(steps):
        _heat_sweep(a, b)
        _heat_sweep(b, a)


def matrix_product(a: float32[N, K], b: float32[K, M], out: float32[N, M]):
    for i in dace.map[0:N]:
        for j in range(M):
            out[i, j] = 0
        for k in range(K):
            scale = a[i, k]
            for j in range(M):
                out[i, j] = out[i, j] + scale * b[k, j]


def n_body(position: float64[N, 3], mass: float64[N], out: float64[N, 3]):
    for i in dace.map[0:N]:
        ax = 0.0
        ay = 0.0
        az = 0.0
        for j in range(N):
            dx = position[j, 0] - position[i, 0]
            dy = position[j, 1] - position[i, 1]
            dz = position[j, 2] - position[i, 2]
            square = dx * dx + dy * dy + dz * dz + 1e-4
            pull = mass[j] / (square * np.sqrt(square))
            ax += dx * pull
            ay += dy * pull
            az += dz * pull
        out[i, 0] = ax
        out[i, 1] = ay
        out[i, 2] = az


@dace.program
def _normal_share(x: float64):
    return dace.elementwise(lambda d: 0.5 * (1.0 + erf(d * 0.7071067811865476)), x)


def black_scholes(spot: float64[N], strike: float64[N], years: float64[N], out: float64[N]):
    for i in dace.map[0:N]:
        spread = 0.3 * np.sqrt(years[i])
        d = (np.log(spot[i] / strike[i]) + (0.02 + 0.3**2 / 2) * years[i]) / spread
        discounted = strike[i] * np.exp(-0.02 * years[i])
        out[i] = spot[i] * _normal_share(d) - discounted * _normal_share(d - spread)


def stencil(u: float64[N, M], out: float64[N, M]):
    for y, x in dace.map[1 : N - 1, 1 : M - 1]:
        out[y, x] = 0.25 * (u[y - 1, x] + u[y + 1, x] + u[y, x - 1] + u[y, x + 1])


def convolution_2d(
    image: float32[N + K - 1, M + L - 1], weights: float32[K, L], out: float32[N, M]
):
    for y in dace.map[0:N]:
        for x in range(M):
            out[y, x] = 0
        for j in range(K):
            for k in range(L):
                for x in range(M):
                    out[y, x] = out[y, x] + image[y + j, x + k] * weights[j, k]


def sparse_product(
    starts: int32[N + 1], columns: int32[K], values: float64[K], x: float64[M], out: float64[N]
):
    for i in dace.map[0:N]:
        total = 0.0
        for k in range(starts[i], starts[i + 1]):
            total += values[k] * x[columns[k]]
        out[i] = total


def histogram(samples: float64[N], counts: int64[K]):
    tallies = np.zeros((THREADS, K), int64)
    for thread in dace.map[0:THREADS]:
        for i in range(N * thread // THREADS, N * (thread + 1) // THREADS):
            k = dace.int64(samples[i] * K)
            tallies[thread, k] = tallies[thread, k] + 1
    counts += np.sum(tallies, axis=0)


def nearest_centre(points: float64[N, K], centres: float64[M, K], out: int64[N]):
    for i in dace.map[0:N]:
        best = 0
        least = 1e308
        for c in range(M):
            distance = 0.0
            for k in range(K):
                step = points[i, k] - centres[c, k]
                distance += step * step
            if distance < least:
                best = c
                least = distance
        out[i] = best


def distances(a: float64[N, K], b: float64[M, K], out: float64[N, M]):
    columns = np.empty((K, M), float64)
    for k, j in dace.map[0:K, 0:M]:
        columns[k, j] = b[j, k]
    for i in dace.map[0:N]:
        for j in range(M):
            out[i, j] = 0
        for k in range(K):
            here = a[i, k]
            for j in range(M):
                step = here - columns[k, j]
                out[i, j] = out[i, j] + step * step
    out[:] = np.sqrt(out)


def transpose(a: float64[N, M], out: float64[M, N]):
    for first in dace.map[0:M:_STRIP]:
        for i in range(N):
            for j in range(first, min(first + _STRIP, M)):
                out[j, i] = a[i, j]


def dot(a: float64[N], b: float64[N]):
    shares = np.empty(THREADS, float64)
    for thread in dace.map[0:THREADS]:
        total = 0.0
        for i in range(N * thread // THREADS, N * (thread + 1) // THREADS):
            total += a[i] * b[i]
        shares[thread] = total
    return np.sum(shares)


def contender(name: str) -> Callable[..., Any]:
    dace.Config.set("compiler", "cpu", "args", value="-fPIC -O3 -march=native -fno-math-errno")
    dace.Config.set("compiler", "allow_view_arguments", value=True)  # ours are contiguous
    function = globals()[name]
    graph = dace.program(function).to_sdfg(simplify=True)
    auto_optimize(graph, dace.DeviceType.CPU)
    for _, _, array in graph.arrays_recursive():
        if array.lifetime == dace.AllocationLifetime.Persistent:  # it would keep its first size
            array.lifetime = dace.AllocationLifetime.Scope
    for node, _ in graph.all_nodes_recursive():
        if isinstance(node, dace.nodes.MapEntry):
            node.map.omp_num_threads = THREADS
            if name in _ONE_AT_A_TIME:
                node.map.omp_schedule = dace.OMPScheduleType.Dynamic
    with tempfile.TemporaryDirectory() as folder:
        graph.build_folder = str(Path(folder, name))
        compiled = graph.compile()
    parameters = inspect.signature(function).parameters

    def run(*arguments: Any) -> Any:
        named, sizes = dict(zip(parameters, arguments, strict=True)), {}
        for key, array in named.items():
            sides = zip(
                getattr(parameters[key].annotation, "shape", ()), np.shape(array), strict=True
            )
            sizes |= {side.name: n for side, n in sides if isinstance(side, dace.symbol)}
        value = compiled(**named, **sizes)
        return None if value is None else value.item()

    return run
