"""Jacobi's relaxation, written in four ways.

Those that test for convergence get a tolerance of zero, so that they take all their steps.
"""

from __future__ import annotations

from collections.abc import Iterator

from bench import inputs
from bench.programs import Array
from bench.workloads import Workload

# The side of each grid, and its steps. They are even, so the result ends in the first array.
GRIDS = {16: 10_000, 64: 10_000, 256: 2000, 1024: 500, 2048: 300}
_SAMPLE = (8, 300)


def swap(steps: int, u: Array, v: Array) -> None:
    for _ in range(steps):
        for y in range(1, u.shape[0] - 1):
            for x in range(1, u.shape[1] - 1):
                v[y, x] = 0.25 * (u[y - 1, x] + u[y + 1, x] + u[y, x - 1] + u[y, x + 1])
        u, v = v, u


def until_sum(steps: int, u: Array, v: Array, tolerance: float) -> float:
    change = 0.0
    for _ in range(steps):
        change = 0.0
        for y in range(1, u.shape[0] - 1):
            for x in range(1, u.shape[1] - 1):
                v[y, x] = 0.25 * (u[y - 1, x] + u[y + 1, x] + u[y, x - 1] + u[y, x + 1])
                step = v[y, x] - u[y, x]
                change += step * step
        u, v = v, u
        if change < tolerance:
            break
    return change


def until_maximum(steps: int, u: Array, v: Array, tolerance: float) -> float:
    change = 0.0
    for _ in range(steps):
        change = 0.0
        for y in range(1, u.shape[0] - 1):
            for x in range(1, u.shape[1] - 1):
                v[y, x] = 0.25 * (u[y - 1, x] + u[y + 1, x] + u[y, x - 1] + u[y, x + 1])
                change = max(change, abs(v[y, x] - u[y, x]))
        u, v = v, u
        if change < tolerance:
            break
    return change


def whole_arrays(steps: int, u: Array, v: Array) -> None:
    for _ in range(steps):
        v[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
        u, v = v, u


def _grids(side: int, steps: int) -> inputs.Arguments:
    """The values are scaled so that a sum over the grid is of the order of one at most."""
    _, u, _ = inputs.two_grids(side, side, steps)
    u /= side
    return steps, u, u.copy()


def _with_tolerance(side: int, steps: int) -> inputs.Arguments:
    return *_grids(side, steps), 0.0


def workloads(side: int) -> Iterator[Workload]:
    size = (side, GRIDS[side])
    for title, function, tests in (
        ("A swap", swap, False),
        ("A test of a sum", until_sum, True),
        ("A test of a maximum", until_maximum, True),
        ("Whole arrays", whole_arrays, False),
    ):
        yield Workload(
            title,
            function,
            () if function is whole_arrays else ("y", "x"),
            _with_tolerance if tests else _grids,
            (_SAMPLE, size, size),
            "{0} x {0}",
            lambda side, steps: (side - 2) ** 2 * steps,
            tolerance=1e-17 if function is until_sum else 0.0,
            written=(),
            updated=(1, 2),
            returns=tests,
        )
