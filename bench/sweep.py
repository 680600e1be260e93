"""Programs with inputs of any size, from a few microseconds of CPython's time to many minutes."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from bench import programs, scientific
from bench.programs import Array
from bench.workloads import WORKLOADS

_MADE = {workload.name: workload.arguments for workload in WORKLOADS}


class Sweep(NamedTuple):
    function: Callable[..., Any]
    loops: str  # the variables to mark
    arguments: Callable[[int], tuple[Any, ...]]
    least: int
    most: int  # on a GPU
    power: int = 1  # of the size, to which the work is proportional

    @property
    def name(self) -> str:
        return self.function.__name__

    def sizes(self, count: int, shrink: float) -> list[int]:
        """Evenly spread on a logarithmic scale, up to `most` with `shrink` times less work."""
        most = self.most / shrink ** (1 / self.power)
        return [round(size) for size in np.geomspace(self.least, most, count)]


def _reals(*shape: int, low: float = 0.0) -> Array:
    return np.random.default_rng(math.prod(shape)).random(shape) + low


def _sparse(rows: int) -> tuple[Any, ...]:
    random = np.random.default_rng(rows)
    starts = np.append(0, np.cumsum(random.integers(1, 16, rows)))
    columns = random.integers(0, rows, starts[-1])
    return starts, columns, _reals(len(columns)), _reals(rows), np.ones(rows)


SWEEPS = (
    Sweep(programs.sine_cosine, "i", _MADE["sine_cosine"], 4, 20_000_000),
    Sweep(programs.mandelbrot, "y x", lambda n: _MADE["mandelbrot"](n, 200), 2, 2500, 2),
    Sweep(programs.fourier, "i", _MADE["fourier"], 1, 10_000),
    Sweep(programs.idea, "block", lambda n: _MADE["idea"](8 * n), 1, 8_000_000),
    Sweep(programs.life, "y x", lambda n: _MADE["life"](n, 20), 3, 2000, 2),
    Sweep(scientific.triad, "i", lambda n: (_reals(n), _reals(n), 3.0, np.ones(n)), 4, 20_000_000),
    Sweep(scientific.dot, "i", lambda n: (_reals(n), _reals(n)), 4, 20_000_000),
    Sweep(
        scientific.matrix_product,
        "i j",
        lambda n: (_reals(n, n), _reals(n, n), np.ones((n, n))),
        2,
        900,
        3,
    ),
    Sweep(scientific.stencil, "y x", lambda n: (_reals(n, n), np.ones((n, n))), 4, 4500, 2),
    Sweep(
        scientific.black_scholes,
        "i",
        lambda n: (*(_reals(n, low=k) for k in (9, 8, 1)), np.ones(n)),
        2,
        10_000_000,
    ),
    Sweep(
        scientific.n_body, "i", lambda n: (_reals(n, 3), _reals(n), np.ones((n, 3))), 2, 15_000, 2
    ),
    Sweep(scientific.sparse_product, "i", _sparse, 2, 2_000_000),
    Sweep(scientific.histogram, "i", lambda n: (_reals(n), np.zeros(256, np.int64)), 4, 20_000_000),
    Sweep(
        scientific.nearest_centre,
        "i",
        lambda n: (_reals(n, 8), _reals(32, 8), np.ones(n, np.int64)),
        1,
        2_000_000,
    ),
    Sweep(
        scientific.convolution,
        "i",
        lambda n: (_reals(n + 30), _reals(31), np.ones(n)),
        1,
        10_000_000,
    ),
    Sweep(scientific.collatz, "i", lambda n: (np.ones(n, np.int64),), 3, 2_000_000),
    Sweep(scientific.moving_average, "", lambda n: (_reals(n), np.ones(n)), 4, 10_000_000),
)
