"""The expert's copies and launches. Each program is cut into bands, which form a pipeline.

A band's kernels may read all that it and the bands before it copied in. The kernels are written for
shapes like the benchmark's, and a plan refuses any other.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from bench.peers.expert import source
from bench.peers.plans import Launch, Plan
from bench.programs import FOURIER_STEPS, Array

SHAPES = source.constants(source.text())
_GRANULE = 256  # rows or elements. A band has a multiple, so that its tiles and wide loads line up.
_STRIDING_BLOCKS = 132 * 8  # as many as an H200 holds

# Gives the slices of so many rows, for a pipeline of about so many bands.
Cut = Callable[[int, int], list[slice]]
Bands = Iterator[Plan]


def in_bands(rows: int, count: int) -> list[slice]:
    step = _over(rows, count * _GRANULE) * _GRANULE
    return [slice(first, min(first + step, rows)) for first in range(0, rows, step)]


def whole(rows: int, count: int) -> list[slice]:
    """For timing the kernels alone."""
    return [slice(0, rows)]


def _over(total: int, each: int) -> int:
    return -(-total // each)


def _require(holds: bool, what: str) -> None:
    if not holds:
        raise ValueError(f"The expert's kernel needs {what}.")


def _launch(kernel: str, grid: Sequence[int], block: Sequence[int], *arguments: Any) -> Launch:
    return Launch(kernel, (*grid, 1, 1)[:3], (*block, 1, 1)[:3], arguments, ())


def _line(kernel: str, threads: int, *arguments: Any) -> Launch:
    return _launch(kernel, [_over(threads, SHAPES.BLOCK)], [SHAPES.BLOCK], *arguments)


def _striding(kernel: str, length: int, *arguments: Any) -> Launch:
    _require(length % 2 == 0, "an even length")
    return _line(kernel, min(length // 8 + 1, _STRIDING_BLOCKS * SHAPES.BLOCK), *arguments)


def _pairwise(kernel: str, cut: Cut, *arrays: Array) -> Bands:
    """The last array is the output."""
    _require(len(arrays[0]) % 2 == 0, "an even length")
    for band in cut(len(arrays[0]), 32):
        *inputs, out = (array[band] for array in arrays)
        yield Plan(inputs, [_line(kernel, len(out) // 2, *inputs, out, len(out))], [out])


def sine_cosine(cut: Cut, angles: Array, out: Array) -> Bands:
    return _pairwise("sine_cosine", cut, angles, out)


def black_scholes(cut: Cut, spot: Array, strike: Array, years: Array, out: Array) -> Bands:
    return _pairwise("black_scholes", cut, spot, strike, years, out)


def mandelbrot(cut: Cut, limit: int, out: Array) -> Bands:
    height, width = out.shape
    for band in cut(height, 16):
        rows = out[band]
        grid = (_over(width, 8), _over(len(rows), 16))
        arguments = (limit, 3.0 / width, 3.0 / height, rows, band.start, *rows.shape)
        yield Plan([], [_launch("mandelbrot", grid, (8, 16), *arguments)], [rows])


def fourier(cut: Cut, out: Array) -> Bands:
    _require(FOURIER_STEPS == SHAPES.FOURIER_STEPS, f"{SHAPES.FOURIER_STEPS} steps")
    n, block = out.shape[1], SHAPES.FOURIER_BLOCK
    yield Plan([], [_launch("fourier", [_over(n, block)], [block], out, n)], [out])


def idea(cut: Cut, plain: Array, keys: Array, out: Array) -> Bands:
    _require(len(plain) % 16 == 0, "an even number of blocks")
    less_one = (keys - np.uint16(1)).astype(np.uint32)
    table = np.append(less_one + np.uint32(1), less_one).tobytes()
    for band in cut(len(plain), 32):
        text, words = plain[band], len(plain[band]) // 4
        yield Plan([text], [_line("idea", words // 4, text, out[band], table, words)], [out[band]])


def life(cut: Cut, start: Array, generations: int, out: Array) -> Bands:
    height, width = start.shape
    _require(width % 32 == 0 and height >= SHAPES.LIFE_GENERATIONS, "rows of whole words")
    words, sixteens = width // 32, start.size // 16
    bits, following = (np.empty((height, words), np.uint32) for _ in range(2))
    grid = (_over(words, 30), _over(height, SHAPES.LIFE_ROWS))
    launches = [_line("pack_cells", sixteens, start, bits, sixteens)]
    for left in range(generations, 0, -SHAPES.LIFE_GENERATIONS):
        count = min(left, SHAPES.LIFE_GENERATIONS)
        launches.append(_launch("life", grid, [32], bits, following, count, height, words))
        bits, following = following, bits
    yield Plan([start], [*launches, _line("unpack_cells", sixteens, bits, out, sixteens)], [out])


def _update(kernel: str, height: int, shape: Sequence[int], *arguments: Any) -> Launch:
    grid = (_over(shape[1], SHAPES.UPDATE_WIDTH), _over(shape[0], height))
    return _launch(kernel, grid, [128], *arguments)


def gemm(cut: Cut, alpha: float, beta: float, a: Array, b: Array, c: Array) -> Bands:
    for band in cut(len(c), 8):
        arguments = (alpha, beta, a[band], b, c[band], *c[band].shape, len(b))
        launch = _update("gemm", SHAPES.GEMM_HEIGHT, c[band].shape, *arguments)
        yield Plan([b, a[band], c[band]], [launch], [c[band]])


def syrk(cut: Cut, alpha: float, beta: float, a: Array, c: Array) -> Bands:
    """Of each band, only the columns up to its last diagonal element cross the bus."""
    for band in cut(len(c), 12):
        part = c[band, : band.stop]
        arguments = (alpha, beta, a, c, band.start, len(part), *a.shape)
        launch = _update("syrk", SHAPES.SYRK_HEIGHT, part.shape, *arguments)
        yield Plan([a[band], part], [launch], [part])


def mvt(cut: Cut, a: Array, x1: Array, x2: Array, y1: Array, y2: Array) -> Bands:
    _require((n := len(a)) % 2 == 0, "an even side")
    grid = (_over(n, 4 * SHAPES.MVT_COLUMNS), _over(n, SHAPES.MVT_ROWS))
    arrays = (a, x1, x2, y1, y2)
    yield Plan(arrays, [_launch("mvt", grid, (32, 4), *arrays, n)], [x1, x2])


def gesummv(
    cut: Cut, alpha: float, beta: float, a: Array, b: Array, ax: Array, x: Array, y: Array
) -> Bands:
    _require((n := len(a)) % 2 == 0, "an even side")
    launch = _line("gesummv", n * SHAPES.BLOCK, alpha, beta, a, b, x, ax, y, n)
    yield Plan([a, b, x], [launch], [ax, y])


def passes(sweeps: int, most: int) -> list[int]:
    """The sweeps of each launch. Launches go from one array to the other and back, so there are
    evenly many. The last has one sweep, so that both arrays end as the program leaves them."""
    count, rest = divmod(sweeps - 1, most)
    found = [most] * count + ([rest] if rest == most - 1 else [1] * rest)
    if len(found) % 2 == 0:
        found[:1] = [most - 1, 1]
    return [*found, 1]


def _sweeps(
    kernel: str,
    steps: int,
    a: Array,
    b: Array,
    most: int,
    grid: Sequence[int],
    block: Sequence[int],
) -> Bands:
    _require(steps > 0, "a step")
    suffixes = {most: "all", most - 1: "fewer", 1: "one"}
    counts, arrays = passes(2 * steps, most), [(a, b), (b, a)]
    launches = []
    for k, done in enumerate(itertools.accumulate(counts[:-1], initial=0)):
        name, grids = f"{kernel}_{suffixes[counts[k]]}", (*arrays[k % 2], *arrays[done % 2])
        launches.append(_launch(name, grid, block, *grids, *a.shape))
    yield Plan([a, b], launches, [a, b])


def jacobi_2d(cut: Cut, steps: int, a: Array, b: Array) -> Bands:
    (n, m), most = a.shape, SHAPES.JACOBI_SWEEPS
    _require(m % 4 == 0, "rows of a multiple of four")
    grid = (_over(m, 128 - 2 * most), _over(n - 2, SHAPES.JACOBI_ROWS))
    return _sweeps("jacobi_2d", steps, a, b, most, grid, [32])


def heat_3d(cut: Cut, steps: int, a: Array, b: Array) -> Bands:
    _require(a.shape[2] <= SHAPES.BLOCK, f"rows of at most {SHAPES.BLOCK}")
    grid = (_over(a.shape[1] - 2, SHAPES.HEAT_ROWS), _over(len(a) - 2, SHAPES.HEAT_PLANES))
    return _sweeps("heat_3d", steps, a, b, SHAPES.HEAT_SWEEPS, grid, [SHAPES.BLOCK])


def _tiled(kernel: str, tile: tuple[int, int], cut: Cut, a: Array, b: Array, out: Array) -> Bands:
    for band in cut(len(out), 16):
        rows, columns = out[band].shape
        grid = (_over(columns, tile[1]), _over(rows, tile[0]))
        launch = _launch(kernel, grid, [256], a[band], b, out[band], rows, columns, a.shape[1])
        yield Plan([b, a[band]], [launch], [out[band]])


def matrix_product(cut: Cut, a: Array, b: Array, out: Array) -> Bands:
    return _tiled("matrix_product", (SHAPES.PRODUCT_HEIGHT, SHAPES.PRODUCT_WIDTH), cut, a, b, out)


def distances(cut: Cut, a: Array, b: Array, out: Array) -> Bands:
    return _tiled("distances", (SHAPES.DISTANCES_HEIGHT, SHAPES.DISTANCES_WIDTH), cut, a, b, out)


def n_body(cut: Cut, position: Array, mass: Array, out: Array) -> Bands:
    grid, block = [_over(len(mass), 32 * SHAPES.BODIES)], (32, SHAPES.BODY_WARPS)
    launch = _launch("n_body", grid, block, position, mass, out, len(mass))
    yield Plan([position, mass], [launch], [out])


def _fresh_rows(array: Array, band: slice, halo: int) -> Array:
    """The rows that a band of a stencil's output reads, and that no earlier band did."""
    return array[band.start + halo if band.start else 0 : band.stop + halo]


def stencil(cut: Cut, u: Array, out: Array) -> Bands:
    _require((width := u.shape[1]) % 2 == 0, "an even width")
    for band in cut(len(u) - 2, 32):
        rows = out[1:][band]
        grid = (_over(width, 256), _over(len(rows), SHAPES.STENCIL_ROWS))
        launch = _launch("stencil", grid, [128], u[band], rows, *rows.shape)
        yield Plan([_fresh_rows(u, band, 2)], [launch], [rows[:, 1:-1]])


def convolution_2d(cut: Cut, image: Array, weights: Array, out: Array) -> Bands:
    side, warps = SHAPES.FILTER, SHAPES.FILTERING_WARPS
    _require(weights.shape == (side, side), f"a filter of {side} x {side}")
    _require(out.shape[1] % 2 == 0, "an even width")
    for band in cut(len(out), 32):
        rows = out[band]
        grid = (_over(out.shape[1], 64), _over(len(rows), SHAPES.FILTERED_ROWS * warps))
        arguments = (image[band], rows, weights.tobytes(), *rows.shape)
        launch = _launch("convolution_2d", grid, (32, warps), *arguments)
        yield Plan([_fresh_rows(image, band, side - 1)], [launch], [rows])


def sparse_product(
    cut: Cut, starts: Array, columns: Array, values: Array, x: Array, out: Array
) -> Bands:
    inputs = (starts, columns, values, x)
    launch = _line("sparse_product", len(out) * SHAPES.ROW_LANES, *inputs, out, len(out))
    yield Plan(inputs, [launch], [out])


def histogram(cut: Cut, samples: Array, counts: Array) -> Bands:
    _require(len(counts) <= SHAPES.BLOCK, f"at most {SHAPES.BLOCK} bins")
    launch = _striding("histogram", len(samples), samples, counts, len(samples), len(counts))
    yield Plan([samples, counts], [launch], [counts])


def nearest_centre(cut: Cut, points: Array, centres: Array, out: Array) -> Bands:
    _require(points.shape[1] == SHAPES.DIMENSIONS, f"{SHAPES.DIMENSIONS} dimensions")
    _require(len(centres) <= SHAPES.MOST_CENTRES, f"at most {SHAPES.MOST_CENTRES} centres")
    for band in cut(len(out), 32):
        n = len(out[band])
        arguments = (points[band], centres, out[band], n, len(centres))
        launch = _launch("nearest_centre", [_over(n, 128 * SHAPES.POINTS)], [128], *arguments)
        yield Plan([centres, points[band]], [launch], [out[band]])


def transpose(cut: Cut, a: Array, out: Array) -> Bands:
    side = SHAPES.TRANSPOSED_SIDE
    for band in cut(len(a), 8):
        rows, columns = a[band], out[:, band]
        grid, block = [_over(n, side) for n in rows.shape], (side, SHAPES.TRANSPOSING_ROWS)
        launch = _launch("transpose", grid, block, rows, columns, *rows.shape, len(a))
        yield Plan([rows], [launch], [columns])


def dot(cut: Cut, a: Array, b: Array) -> Bands:
    total = np.zeros(1)

    def finish() -> float:
        """It leaves zero, since the plan may run again."""
        value, total[0] = total.item(), 0
        return float(value)

    yield Plan([a, b, total], [_striding("dot", len(a), a, b, total, len(a))], [total], finish)
