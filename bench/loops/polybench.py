"""The thirty algorithms of PolyBench 4.2 as plain Python, each with its usual nest of loops."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from bench.loops.suite import Array, Program, register

PROGRAMS: list[Program] = []
kernel = partial(register, PROGRAMS)


@kernel(lambda d: (d.real(9, 7) * [1, 1, 0.01, 1, 1, 1, 1], d.real(7, 7), *d.reals(2, 7)))
def correlation(data: Array, out: Array, mean: Array, spread: Array) -> None:
    n, m = data.shape
    for j in range(m):
        mean[j] = 0.0
        for i in range(n):
            mean[j] += data[i, j]
        mean[j] /= n
    for j in range(m):
        spread[j] = 0.0
        for i in range(n):
            spread[j] += (data[i, j] - mean[j]) * (data[i, j] - mean[j])
        spread[j] = math.sqrt(spread[j] / n)
        spread[j] = 1.0 if spread[j] <= 0.1 else spread[j]
    for i in range(n):
        for j in range(m):
            data[i, j] -= mean[j]
            data[i, j] /= math.sqrt(n) * spread[j]
    for i in range(m - 1):
        out[i, i] = 1.0
        for j in range(i + 1, m):
            out[i, j] = 0.0
            for k in range(n):
                out[i, j] += data[k, i] * data[k, j]
            out[j, i] = out[i, j]
    out[m - 1, m - 1] = 1.0


@kernel(lambda d: (d.real(9, 7), d.real(7, 7), d.real(7)))
def covariance(data: Array, out: Array, mean: Array) -> None:
    n, m = data.shape
    for j in range(m):
        mean[j] = 0.0
        for i in range(n):
            mean[j] += data[i, j]
        mean[j] /= n
    for i in range(n):
        for j in range(m):
            data[i, j] -= mean[j]
    for i in range(m):
        for j in range(i, m):
            out[i, j] = 0.0
            for k in range(n):
                out[i, j] += data[k, i] * data[k, j]
            out[i, j] /= n - 1
            out[j, i] = out[i, j]


@kernel(lambda d: (1.25, 0.75, d.real(6, 8), d.real(8, 7), d.real(6, 7)))
def gemm(alpha: float, beta: float, a: Array, b: Array, c: Array) -> None:
    rows, columns = c.shape
    for i in range(rows):
        for j in range(columns):
            c[i, j] *= beta
        for k in range(a.shape[1]):
            for j in range(columns):
                c[i, j] += alpha * a[i, k] * b[k, j]


@kernel(lambda d: (1.25, 0.75, d.real(10, 10), *d.reals(8, 10)))
def gemver(
    alpha: float,
    beta: float,
    a: Array,
    u1: Array,
    v1: Array,
    u2: Array,
    v2: Array,
    w: Array,
    x: Array,
    y: Array,
    z: Array,
) -> None:
    n = len(x)
    for i in range(n):
        for j in range(n):
            a[i, j] = a[i, j] + u1[i] * v1[j] + u2[i] * v2[j]
    for i in range(n):
        for j in range(n):
            x[i] = x[i] + beta * a[j, i] * y[j]
    for i in range(n):
        x[i] = x[i] + z[i]
    for i in range(n):
        for j in range(n):
            w[i] = w[i] + alpha * a[i, j] * x[j]


@kernel(lambda d: (1.25, 0.75, *d.reals(2, 11, 11), *d.reals(3, 11)))
def gesummv(alpha: float, beta: float, a: Array, b: Array, ax: Array, x: Array, y: Array) -> None:
    n = len(x)
    for i in range(n):
        ax[i] = 0.0
        y[i] = 0.0
        for j in range(n):
            ax[i] = a[i, j] * x[j] + ax[i]
            y[i] = b[i, j] * x[j] + y[i]
        y[i] = alpha * ax[i] + beta * y[i]


@kernel(lambda d: (1.25, 0.75, d.real(7, 7), *d.reals(2, 7, 9)))
def symm(alpha: float, beta: float, a: Array, b: Array, c: Array) -> None:
    m, n = c.shape
    for i in range(m):
        for j in range(n):
            below = 0.0
            for k in range(i):
                c[k, j] += alpha * b[i, j] * a[i, k]
                below += b[k, j] * a[i, k]
            c[i, j] = beta * c[i, j] + alpha * b[i, j] * a[i, i] + alpha * below


@kernel(lambda d: (1.25, 0.75, *d.reals(2, 8, 6), d.real(8, 8)))
def syr2k(alpha: float, beta: float, a: Array, b: Array, c: Array) -> None:
    n, m = a.shape
    for i in range(n):
        for j in range(i + 1):
            c[i, j] *= beta
        for k in range(m):
            for j in range(i + 1):
                c[i, j] += alpha * a[j, k] * b[i, k] + alpha * b[j, k] * a[i, k]


@kernel(lambda d: (1.25, 0.75, d.real(9, 7), d.real(9, 9)))
def syrk(alpha: float, beta: float, a: Array, c: Array) -> None:
    n, m = a.shape
    for i in range(n):
        for j in range(i + 1):
            c[i, j] *= beta
        for k in range(m):
            for j in range(i + 1):
                c[i, j] += alpha * a[i, k] * a[j, k]


@kernel(lambda d: (1.25, d.real(7, 7), d.real(7, 9)))
def trmm(alpha: float, a: Array, b: Array) -> None:
    m, n = b.shape
    for i in range(m):
        for j in range(n):
            for k in range(i + 1, m):
                b[i, j] += a[k, i] * b[k, j]
            b[i, j] = alpha * b[i, j]


@kernel(
    lambda d: (1.25, 0.75, d.real(6, 8), d.real(8, 7), d.real(7, 9), d.real(6, 7), d.real(6, 9)),
    "2mm",
)
def two_mm(alpha: float, beta: float, a: Array, b: Array, c: Array, ab: Array, out: Array) -> None:
    for i in range(ab.shape[0]):
        for j in range(ab.shape[1]):
            ab[i, j] = 0.0
            for k in range(a.shape[1]):
                ab[i, j] += alpha * a[i, k] * b[k, j]
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] *= beta
            for k in range(ab.shape[1]):
                out[i, j] += ab[i, k] * c[k, j]


@kernel(
    lambda d: tuple(
        d.real(*shape) for shape in ((6, 8), (8, 7), (7, 10), (10, 9), (6, 7), (7, 9), (6, 9))
    ),
    "3mm",
)
def three_mm(a: Array, b: Array, c: Array, d: Array, ab: Array, cd: Array, out: Array) -> None:
    for i in range(ab.shape[0]):
        for j in range(ab.shape[1]):
            ab[i, j] = 0.0
            for k in range(a.shape[1]):
                ab[i, j] += a[i, k] * b[k, j]
    for i in range(cd.shape[0]):
        for j in range(cd.shape[1]):
            cd[i, j] = 0.0
            for k in range(c.shape[1]):
                cd[i, j] += c[i, k] * d[k, j]
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] = 0.0
            for k in range(ab.shape[1]):
                out[i, j] += ab[i, k] * cd[k, j]


@kernel(lambda d: (d.real(9, 11), *d.reals(2, 11), d.real(9)))
def atax(a: Array, x: Array, y: Array, ax: Array) -> None:
    m, n = a.shape
    for i in range(n):
        y[i] = 0.0
    for i in range(m):
        ax[i] = 0.0
        for j in range(n):
            ax[i] = ax[i] + a[i, j] * x[j]
        for j in range(n):
            y[j] = y[j] + a[i, j] * ax[i]


@kernel(lambda d: (d.real(11, 9), *d.reals(2, 9), *d.reals(2, 11)))
def bicg(a: Array, p: Array, s: Array, q: Array, r: Array) -> None:
    n, m = a.shape
    for i in range(m):
        s[i] = 0.0
    for i in range(n):
        q[i] = 0.0
        for j in range(m):
            s[j] = s[j] + r[i] * a[i, j]
            q[i] = q[i] + a[i, j] * p[j]


@kernel(lambda d: (d.real(6, 7, 8), d.real(8, 8), d.real(8)))
def doitgen(a: Array, basis: Array, row: Array) -> None:
    planes, rows, n = a.shape
    for r in range(planes):
        for q in range(rows):
            for p in range(n):
                row[p] = 0.0
                for s in range(n):
                    row[p] += a[r, q, s] * basis[s, p]
            for p in range(n):
                a[r, q, p] = row[p]


@kernel(lambda d: (d.real(11, 11), *d.reals(4, 11)))
def mvt(a: Array, x1: Array, x2: Array, y1: Array, y2: Array) -> None:
    n = len(x1)
    for i in range(n):
        for j in range(n):
            x1[i] = x1[i] + a[i, j] * y1[j]
    for i in range(n):
        for j in range(n):
            x2[i] = x2[i] + a[j, i] * y2[j]


@kernel(lambda d: (d.definite(10),))
def cholesky(a: Array) -> None:
    for i in range(len(a)):
        for j in range(i):
            for k in range(j):
                a[i, j] -= a[i, k] * a[j, k]
            a[i, j] /= a[j, j]
        for k in range(i):
            a[i, i] -= a[i, k] * a[i, k]
        a[i, i] = math.sqrt(a[i, i])


@kernel(lambda d: (d.real(12) * 0.4 ** np.arange(1, 13) * 0.7, *d.reals(2, 12)))
def durbin(r: Array, y: Array, z: Array) -> None:
    y[0] = -r[0]
    beta = 1.0
    alpha = -r[0]
    for k in range(1, len(r)):
        beta = (1.0 - alpha * alpha) * beta
        total = 0.0
        for i in range(k):
            total += r[k - i - 1] * y[i]
        alpha = -(r[k] + total) / beta
        for i in range(k):
            z[i] = y[i] + alpha * y[k - i - 1]
        for i in range(k):
            y[i] = z[i]
        y[k] = alpha


@kernel(lambda d: (d.real(10, 7) + 3.0 * np.eye(10, 7), d.real(10, 7), np.zeros((7, 7))))
def gramschmidt(a: Array, q: Array, r: Array) -> None:
    m, n = a.shape
    for k in range(n):
        norm = 0.0
        for i in range(m):
            norm += a[i, k] * a[i, k]
        r[k, k] = math.sqrt(norm)
        for i in range(m):
            q[i, k] = a[i, k] / r[k, k]
        for j in range(k + 1, n):
            r[k, j] = 0.0
            for i in range(m):
                r[k, j] += q[i, k] * a[i, j]
            for i in range(m):
                a[i, j] = a[i, j] - q[i, k] * r[k, j]


@kernel(lambda d: (d.definite(9),))
def lu(a: Array) -> None:
    n = len(a)
    for i in range(n):
        for j in range(i):
            for k in range(j):
                a[i, j] -= a[i, k] * a[k, j]
            a[i, j] /= a[j, j]
        for j in range(i, n):
            for k in range(i):
                a[i, j] -= a[i, k] * a[k, j]


@kernel(lambda d: (d.definite(9), *d.reals(3, 9)))
def ludcmp(a: Array, b: Array, x: Array, y: Array) -> None:
    n = len(a)
    for i in range(n):
        for j in range(i):
            w = a[i, j]
            for k in range(j):
                w -= a[i, k] * a[k, j]
            a[i, j] = w / a[j, j]
        for j in range(i, n):
            w = a[i, j]
            for k in range(i):
                w -= a[i, k] * a[k, j]
            a[i, j] = w
    for i in range(n):
        w = b[i]
        for j in range(i):
            w -= a[i, j] * y[j]
        y[i] = w
    for i in range(n - 1, -1, -1):
        w = y[i]
        for j in range(i + 1, n):
            w -= a[i, j] * x[j]
        x[i] = w / a[i, i]


@kernel(lambda d: (np.tril(d.definite(12)), *d.reals(2, 12)))
def trisolv(lower: Array, b: Array, x: Array) -> None:
    for i in range(len(b)):
        x[i] = b[i]
        for j in range(i):
            x[i] -= lower[i, j] * x[j]
        x[i] = x[i] / lower[i, i]


@kernel(lambda d: (0.25, *d.reals(4, 9, 7)))
def deriche(alpha: float, image: Array, out: Array, forward: Array, backward: Array) -> None:
    width, height = image.shape
    decay = math.exp(-alpha)
    gain = (1.0 - decay) * (1.0 - decay) / (1.0 + 2.0 * alpha * decay - math.exp(2.0 * alpha))
    a1 = gain
    a2 = gain * decay * (alpha - 1.0)
    a3 = gain * decay * (alpha + 1.0)
    a4 = -gain * decay * decay
    b1 = math.pow(2.0, -alpha)
    b2 = -decay * decay
    for i in range(width):
        x1 = y1 = y2 = 0.0
        for j in range(height):
            forward[i, j] = a1 * image[i, j] + a2 * x1 + b1 * y1 + b2 * y2
            x1 = image[i, j]
            y2 = y1
            y1 = forward[i, j]
    for i in range(width):
        x1 = x2 = y1 = y2 = 0.0
        for j in range(height - 1, -1, -1):
            backward[i, j] = a3 * x1 + a4 * x2 + b1 * y1 + b2 * y2
            x2 = x1
            x1 = image[i, j]
            y2 = y1
            y1 = backward[i, j]
    for i in range(width):
        for j in range(height):
            out[i, j] = forward[i, j] + backward[i, j]
    for j in range(height):
        x1 = y1 = y2 = 0.0
        for i in range(width):
            forward[i, j] = a1 * out[i, j] + a2 * x1 + b1 * y1 + b2 * y2
            x1 = out[i, j]
            y2 = y1
            y1 = forward[i, j]
    for j in range(height):
        x1 = x2 = y1 = y2 = 0.0
        for i in range(width - 1, -1, -1):
            backward[i, j] = a3 * x1 + a4 * x2 + b1 * y1 + b2 * y2
            x2 = x1
            x1 = out[i, j]
            y2 = y1
            y1 = backward[i, j]
    for i in range(width):
        for j in range(height):
            out[i, j] = forward[i, j] + backward[i, j]


@kernel(lambda d: (d.integers(1, 40, 8, 8),), "floyd-warshall")
def floyd_warshall(path: Array) -> None:
    n = len(path)
    for k in range(n):
        for i in range(n):
            for j in range(n):
                path[i, j] = min(path[i, j], path[i, k] + path[k, j])


@kernel(lambda d: (d.permutation(12) % 4, np.zeros((12, 12), np.int64)))
def nussinov(bases: Array, score: Array) -> None:
    n = len(bases)
    for i in range(n - 1, -1, -1):
        for j in range(i + 1, n):
            if j - 1 >= 0:
                score[i, j] = max(score[i, j], score[i, j - 1])
            if i + 1 < n:
                score[i, j] = max(score[i, j], score[i + 1, j])
            if j - 1 >= 0 and i + 1 < n:
                if i < j - 1:
                    paired = 1 if bases[i] + bases[j] == 3 else 0
                    score[i, j] = max(score[i, j], score[i + 1, j - 1] + paired)
                else:
                    score[i, j] = max(score[i, j], score[i + 1, j - 1])
            for k in range(i + 1, j):
                score[i, j] = max(score[i, j], score[i, k] + score[k + 1, j])


@kernel(lambda d: (6, *d.reals(4, 8, 8)))
def adi(steps: int, u: Array, v: Array, p: Array, q: Array) -> None:
    n = len(u)
    across = 2.0 * n * n / steps
    along = 1.0 * n * n / steps
    a = c = -across / 2.0
    b = 1.0 + across
    d = f = -along / 2.0
    e = 1.0 + along
    for _step in range(steps):
        for i in range(1, n - 1):
            v[0, i] = 1.0
            p[i, 0] = 0.0
            q[i, 0] = v[0, i]
            for j in range(1, n - 1):
                p[i, j] = -c / (a * p[i, j - 1] + b)
                q[i, j] = (
                    (1.0 + 2.0 * d) * u[j, i] - d * u[j, i - 1] - f * u[j, i + 1] - a * q[i, j - 1]
                ) / (a * p[i, j - 1] + b)
            v[n - 1, i] = 1.0
            for j in range(n - 2, 0, -1):
                v[j, i] = p[i, j] * v[j + 1, i] + q[i, j]
        for i in range(1, n - 1):
            u[i, 0] = 1.0
            p[i, 0] = 0.0
            q[i, 0] = u[i, 0]
            for j in range(1, n - 1):
                p[i, j] = -f / (d * p[i, j - 1] + e)
                q[i, j] = (
                    (1.0 + 2.0 * a) * v[i, j] - a * v[i - 1, j] - c * v[i + 1, j] - d * q[i, j - 1]
                ) / (d * p[i, j - 1] + e)
            u[i, n - 1] = 1.0
            for j in range(n - 2, 0, -1):
                u[i, j] = p[i, j] * u[i, j + 1] + q[i, j]


@kernel(lambda d: (*d.reals(3, 7, 9), d.real(6)), "fdtd-2d")
def fdtd_2d(ex: Array, ey: Array, hz: Array, source: Array) -> None:
    nx, ny = hz.shape
    for t in range(len(source)):
        for j in range(ny):
            ey[0, j] = source[t]
        for i in range(1, nx):
            for j in range(ny):
                ey[i, j] = ey[i, j] - 0.5 * (hz[i, j] - hz[i - 1, j])
        for i in range(nx):
            for j in range(1, ny):
                ex[i, j] = ex[i, j] - 0.5 * (hz[i, j] - hz[i, j - 1])
        for i in range(nx - 1):
            for j in range(ny - 1):
                hz[i, j] = hz[i, j] - 0.7 * (ex[i, j + 1] - ex[i, j] + ey[i + 1, j] - ey[i, j])


@kernel(lambda d: (3, *d.reals(2, 6, 7, 8)), "heat-3d")
def heat_3d(steps: int, a: Array, b: Array) -> None:
    nx, ny, nz = a.shape
    for _step in range(steps):
        for i in range(1, nx - 1):
            for j in range(1, ny - 1):
                for k in range(1, nz - 1):
                    b[i, j, k] = (
                        0.125 * (a[i + 1, j, k] - 2.0 * a[i, j, k] + a[i - 1, j, k])
                        + 0.125 * (a[i, j + 1, k] - 2.0 * a[i, j, k] + a[i, j - 1, k])
                        + 0.125 * (a[i, j, k + 1] - 2.0 * a[i, j, k] + a[i, j, k - 1])
                        + a[i, j, k]
                    )
        for i in range(1, nx - 1):
            for j in range(1, ny - 1):
                for k in range(1, nz - 1):
                    a[i, j, k] = (
                        0.125 * (b[i + 1, j, k] - 2.0 * b[i, j, k] + b[i - 1, j, k])
                        + 0.125 * (b[i, j + 1, k] - 2.0 * b[i, j, k] + b[i, j - 1, k])
                        + 0.125 * (b[i, j, k + 1] - 2.0 * b[i, j, k] + b[i, j, k - 1])
                        + b[i, j, k]
                    )


@kernel(lambda d: (6, *d.reals(2, 12)), "jacobi-1d")
def jacobi_1d(steps: int, a: Array, b: Array) -> None:
    n = len(a)
    for _step in range(steps):
        for i in range(1, n - 1):
            b[i] = (a[i - 1] + a[i] + a[i + 1]) / 3.0
        for i in range(1, n - 1):
            a[i] = (b[i - 1] + b[i] + b[i + 1]) / 3.0


@kernel(lambda d: (6, *d.reals(2, 7, 9)), "jacobi-2d")
def jacobi_2d(steps: int, a: Array, b: Array) -> None:
    n, m = a.shape
    for _step in range(steps):
        for i in range(1, n - 1):
            for j in range(1, m - 1):
                b[i, j] = 0.2 * (a[i, j] + a[i, j - 1] + a[i, j + 1] + a[i + 1, j] + a[i - 1, j])
        for i in range(1, n - 1):
            for j in range(1, m - 1):
                a[i, j] = 0.2 * (b[i, j] + b[i, j - 1] + b[i, j + 1] + b[i + 1, j] + b[i - 1, j])


@kernel(lambda d: (6, d.real(7, 9)), "seidel-2d")
def seidel_2d(steps: int, a: Array) -> None:
    n, m = a.shape
    for _step in range(steps):
        for i in range(1, n - 1):
            for j in range(1, m - 1):
                above = a[i - 1, j - 1] + a[i - 1, j] + a[i - 1, j + 1]
                level = a[i, j - 1] + a[i, j] + a[i, j + 1]
                below = a[i + 1, j - 1] + a[i + 1, j] + a[i + 1, j + 1]
                a[i, j] = (above + level + below) / 9.0
