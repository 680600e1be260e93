"""The programs with their inputs, at three sizes.

A tolerance is zero unless a program calls a math function or has a float sum, which may be taken in
another order or fused. Rounding moves a sum of n terms by about sqrt(n) / 3 units in the last place
of the result, and the worst of many sums by six times that. Tolerances are a few times this at full
size, and far below one term.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from bench import inputs, programs, scientific
from bench.inputs import idea_keys as idea_keys
from bench.loops import polybench

# "sample" is small enough for CPython, "small" for a laptop, and "full" fills a GPU.
SIZES = ("sample", "small", "full")


def _product(*size: int) -> int:
    return math.prod(size)


def _interior(*size: int) -> int:
    *shape, steps = size
    return steps * math.prod(side - 2 for side in shape)


@dataclass(frozen=True)
class Workload:
    title: str
    function: Callable[..., Any]
    loops: tuple[str, ...]
    arguments: Callable[..., inputs.Arguments]
    sizes: tuple[tuple[int, ...], ...]
    description: str  # to be formatted with a size
    work: Callable[..., int] = _product  # what CPython's time is proportional to
    tolerance: float = 0.0  # absolute; the results are of the order of one
    fused_share: float = 0.0  # of the elements, which fused multiply-add may change altogether
    written: tuple[int, ...] = (-1,)  # the arguments that it writes and does not read
    updated: tuple[int, ...] = ()  # those that it reads and writes
    returns: bool = False  # a number, which is checked too

    @property
    def name(self) -> str:
        return self.function.__name__

    @property
    def outputs(self) -> tuple[int, ...]:
        return self.written + self.updated

    def size(self, size: str) -> tuple[int, ...]:
        return self.sizes[SIZES.index(size)]


CALVERT = (
    Workload(
        "Sine and cosine",
        programs.sine_cosine,
        ("i",),
        inputs.sine_cosine,
        ((1 << 17,), (1 << 22,), (1 << 26,)),
        "{:,} angles, float64",
        tolerance=2e-15,
    ),
    Workload(
        "Mandelbrot",
        programs.mandelbrot,
        ("y", "x"),
        inputs.mandelbrot,
        ((96, 1000), (768, 1000), (4096, 1000)),
        "{0} x {0}, {1} steps, float64",
        lambda side, limit: side * side,
        fused_share=1e-3,  # a few points on the edge of the set escape at another step
    ),
    Workload(
        "Fourier",
        programs.fourier,
        ("i",),
        inputs.fourier,
        ((100,), (4000,), (100_000,)),
        "{:,} pairs of coefficients, 1000 steps, float64",
        tolerance=2e-13,
    ),
    Workload(
        "IDEA",
        programs.idea,
        ("block",),
        inputs.idea,
        ((1 << 15,), (1 << 24,), (1 << 29,)),
        "{:,} bytes",
    ),
    Workload(
        "Life",
        programs.life,
        ("y", "x"),
        inputs.life,
        ((96, 8), (1024, 50), (4096, 200)),
        "{0} x {0}, {1} generations, uint8",
        lambda side, generations: side * side * generations,
    ),
)

POLYBENCH = (
    Workload(
        "gemm",
        polybench.gemm,
        ("i", "j"),
        inputs.gemm,
        ((45, 50, 55), (700, 770, 840), (2000, 2200, 2400)),
        "{} x {} x {}, float64",
        tolerance=1e-13,
        written=(),
        updated=(-1,),
    ),
    Workload(
        "syrk",
        polybench.syrk,
        ("i", "j"),
        inputs.syrk,
        ((70, 50), (800, 600), (2600, 2000)),
        "{0} x {0} x {1}, lower triangle, float64",
        lambda n, terms: n * (n + 1) * terms,
        tolerance=1e-13,
        written=(),
        updated=(-1,),
    ),
    Workload(
        "mvt",
        polybench.mvt,
        ("i",),
        inputs.mvt,
        ((270,), (6000,), (11_000,)),
        "{0} x {0}, float64",
        lambda n: n * n,
        tolerance=1e-13,
        written=(),
        updated=(1, 2),
    ),
    Workload(
        "gesummv",
        polybench.gesummv,
        ("i",),
        inputs.gesummv,
        ((270,), (6500,), (8000,)),
        "{0} x {0}, float64",
        lambda n: n * n,
        tolerance=1e-13,
        written=(4, 6),
    ),
    Workload(
        "jacobi-2d",
        polybench.jacobi_2d,
        ("i", "j"),
        inputs.two_grids,
        ((90, 100, 4), (1000, 1000, 60), (2800, 2800, 100)),
        "{} x {}, {} steps of two sweeps, float64",
        _interior,
        written=(),
        updated=(1, 2),
    ),
    Workload(
        "heat-3d",
        polybench.heat_3d,
        ("i", "j", "k"),
        inputs.two_grids,
        ((14, 18, 36, 2), (100, 100, 100, 30), (250, 250, 250, 50)),
        "{} x {} x {}, {} steps of two sweeps, float64",
        _interior,  # its products are by powers of two, so fusing them changes nothing
        written=(),
        updated=(1, 2),
    ),
)

EVERYDAY = (
    Workload(
        "Matrix product",
        scientific.matrix_product,
        ("i", "j"),
        inputs.matrix_product,
        ((50, 55, 60), (900, 900, 900), (4096, 4096, 4096)),
        "{} x {} x {}, float32",
        tolerance=2e-5,
    ),
    Workload(
        "N-body",
        scientific.n_body,
        ("i",),
        inputs.n_body,
        ((200,), (6000,), (50_000,)),
        "{:,} bodies, all pairs, float64",
        lambda n: n * n,
        tolerance=5e-13,
    ),
    Workload(
        "Black-Scholes",
        scientific.black_scholes,
        ("i",),
        inputs.black_scholes,
        ((30_000,), (2_000_000,), (30_000_000,)),
        "{:,} options, float64",
        tolerance=4e-15,
    ),
    Workload(
        "Stencil",
        scientific.stencil,
        ("y", "x"),
        inputs.stencil,
        ((250, 300), (6000, 6000), (8000, 8000)),
        "{} x {}, five points, float64",
        lambda height, width: (height - 2) * (width - 2),
    ),
    Workload(
        "Convolution",
        scientific.convolution_2d,
        ("y", "x"),
        inputs.convolution_2d,
        ((56, 66, 7), (2500, 3000, 7), (8000, 10_000, 7)),
        "{0} x {1}, filter of {2} x {2}, float32",
        lambda height, width, side: (height - side + 1) * (width - side + 1),
        tolerance=1e-6,
    ),
    Workload(
        "Sparse product",
        scientific.sparse_product,
        ("i",),
        inputs.sparse_product,
        ((5000, 30), (600_000, 30), (2_000_000, 30)),
        "{:,} rows of {} entries on average, CSR, float64",
        tolerance=1e-13,
    ),
    Workload(
        "Histogram",
        scientific.histogram,
        ("i",),
        inputs.histogram,
        ((150_000, 256), (40_000_000, 256), (120_000_000, 256)),
        "{:,} samples, {} bins, float64",
        written=(),
        updated=(-1,),
    ),
    Workload(
        "k-means assignment",
        scientific.nearest_centre,
        ("i",),
        inputs.nearest_centre,
        ((300, 64, 8), (400_000, 64, 8), (5_000_000, 64, 8)),
        "{:,} points, {} centres, {} dimensions, float64",
    ),
    Workload(
        "Pairwise distances",
        scientific.distances,
        ("i", "j"),
        inputs.distances,
        ((45, 50, 64), (1500, 2000, 64), (6000, 8000, 64)),
        "{} x {} points, {} dimensions, float64",
        tolerance=3e-14,  # enough for the form with a matrix product, which cancels a digit
    ),
    Workload(
        "Transpose",
        scientific.transpose,
        ("i", "j"),
        inputs.transpose,
        ((350, 450), (4500, 5500), (7000, 9000)),
        "{} x {}, float64",
    ),
    Workload(
        "Dot product",
        scientific.dot,
        ("i",),
        inputs.dot,
        ((200_000,), (40_000_000,), (60_000_000,)),
        "{:,} terms, float64",
        tolerance=2e-12,
        written=(),
        returns=True,
    ),
)

WORKLOADS = CALVERT + POLYBENCH + EVERYDAY
