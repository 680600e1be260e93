"""Calvert's five workloads as plain Python. Each takes its inputs and then its output."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

FOURIER_STEPS = 1000


def sine_cosine(angles: Array, out: Array) -> None:
    for i in range(len(angles)):
        out[i] = math.sin(angles[i]) + math.cos(angles[i])


def escape_time(cx: float, cy: float, limit: int) -> int:
    x = y = 0.0
    n = 0
    while n < limit and x * x + y * y <= 4.0:
        x, y = x * x - y * y + cx, 2.0 * x * y + cy
        n += 1
    return n


def mandelbrot(limit: int, out: Array) -> None:
    height, width = out.shape
    dx, dy = 3.0 / width, 3.0 / height
    for y in range(height):
        for x in range(width):
            out[y, x] = escape_time(-2.0 + x * dx, -1.5 + y * dy, limit)


def integrand(x: float, omega: float, sine: bool) -> float:
    wave = math.sin(omega * x) if sine else math.cos(omega * x)
    return math.pow(x + 1.0, x) * wave


def trapezoid(omega: float, sine: bool) -> float:
    dx = 2.0 / FOURIER_STEPS
    total = (integrand(0.0, omega, sine) + integrand(2.0, omega, sine)) / 2.0
    for k in range(1, FOURIER_STEPS):
        total += integrand(k * dx, omega, sine)
    return total * dx


def fourier(out: Array) -> None:
    """The Fourier coefficients of (x + 1) ** x on [0, 2], as in the Java Grande suite."""
    for i in range(out.shape[1]):
        out[0, i] = trapezoid(math.pi * i, False)
        out[1, i] = trapezoid(math.pi * i, True)


def times(a: int, b: int) -> int:
    """IDEA's product modulo 65537, in which 0 stands for 65536."""
    return (a or 65536) * (b or 65536) % 65537 & 65535


def word(data: Array, at: int) -> int:
    return int(data[at]) << 8 | int(data[at + 1])


def put_word(data: Array, at: int, value: int) -> None:
    data[at] = value >> 8
    data[at + 1] = value & 255


def idea_block(plain: Array, keys: Array, out: Array, at: int) -> None:
    a, b, c, d = word(plain, at), word(plain, at + 2), word(plain, at + 4), word(plain, at + 6)
    for k in range(0, 48, 6):
        a = times(a, int(keys[k]))
        b = (b + int(keys[k + 1])) & 65535
        c = (c + int(keys[k + 2])) & 65535
        d = times(d, int(keys[k + 3]))
        e = times(a ^ c, int(keys[k + 4]))
        f = times(((b ^ d) + e) & 65535, int(keys[k + 5]))
        e = (e + f) & 65535
        a, b, c, d = a ^ f, c ^ f, b ^ e, d ^ e
    put_word(out, at, times(a, int(keys[48])))
    put_word(out, at + 2, (c + int(keys[49])) & 65535)
    put_word(out, at + 4, (b + int(keys[50])) & 65535)
    put_word(out, at + 6, times(d, int(keys[51])))


def idea(plain: Array, keys: Array, out: Array) -> None:
    for block in range(len(plain) // 8):
        idea_block(plain, keys, out, 8 * block)


def next_state(grid: Array, y: int, x: int) -> int:
    height, width = grid.shape
    up, down = (y - 1) % height, (y + 1) % height
    left, right = (x - 1) % width, (x + 1) % width
    around = grid[up, left] + grid[up, x] + grid[up, right] + grid[y, left] + grid[y, right]
    around += grid[down, left] + grid[down, x] + grid[down, right]
    return 1 if around == 3 or (around == 2 and grid[y, x] == 1) else 0


def life(start: Array, generations: int, out: Array) -> None:
    """Conway's Game of Life on a torus."""
    out[:] = start
    grid, following = out, np.empty_like(out)
    for _ in range(generations):
        for y in range(grid.shape[0]):
            for x in range(grid.shape[1]):
                following[y, x] = next_state(grid, y, x)
        grid, following = following, grid
    if grid is not out:
        out[:] = grid
