"""The nests as plain Python, with their inputs. Each table is filled whole, edges included.

No loop is marked, since the samples are too small to run as wavefronts.
"""

from __future__ import annotations

import math

import numpy as np

from bench import inputs
from bench.programs import Array
from bench.workloads import Workload


def local_alignment(a: Array, b: Array, score: Array) -> int:
    """Smith and Waterman's, with 2 for a match and -1 for a mismatch or a gap."""
    score[0, :] = 0
    score[:, 0] = 0
    best = 0
    for i in range(1, len(a) + 1):
        for j in range(1, len(b) + 1):
            paired = score[i - 1, j - 1] + (2 if a[i - 1] == b[j - 1] else -1)
            here = max(0, paired, score[i - 1, j] - 1, score[i, j - 1] - 1)
            score[i, j] = here
            best = max(best, here)
    return best


def edit_distance(a: Array, b: Array, edits: Array) -> None:
    edits[0, :] = np.arange(len(b) + 1)
    edits[:, 0] = np.arange(len(a) + 1)
    for i in range(1, len(a) + 1):
        for j in range(1, len(b) + 1):
            replaced = edits[i - 1, j - 1] + (a[i - 1] != b[j - 1])
            edits[i, j] = min(replaced, edits[i - 1, j] + 1, edits[i, j - 1] + 1)


def time_warping(a: Array, b: Array, cost: Array) -> None:
    cost[0, :] = math.inf
    cost[:, 0] = math.inf
    cost[0, 0] = 0.0
    for i in range(1, len(a) + 1):
        for j in range(1, len(b) + 1):
            before = min(cost[i - 1, j - 1], cost[i - 1, j], cost[i, j - 1])
            cost[i, j] = abs(a[i - 1] - b[j - 1]) + before


def gauss_seidel(sweeps: int, u: Array) -> None:
    for _ in range(sweeps):
        for i in range(1, u.shape[0] - 1):
            for j in range(1, u.shape[1] - 1):
                u[i, j] = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j + 1] + u[i, j - 1])


def _sequences(length: int) -> inputs.Arguments:
    a, b = np.random.default_rng(2010).integers(0, 4, (2, length), np.uint8)
    return a.copy(), b.copy(), np.empty((length + 1, length + 1), np.int32)


def _series(length: int) -> inputs.Arguments:
    a, b = np.random.default_rng(2010).normal(size=(2, length)).cumsum(axis=1)
    return a.copy(), b.copy(), np.empty((length + 1, length + 1))


def _grid(side: int, sweeps: int) -> inputs.Arguments:
    return inputs.two_grids(side, side, sweeps)[:2]


def _cells(length: int) -> int:
    return length * length


_LENGTHS = ((200,), (6000,), (16_000,))

WORKLOADS = (
    Workload(
        "Local alignment",
        local_alignment,
        (),
        _sequences,
        _LENGTHS,
        "two sequences of {:,}, int32",
        _cells,
        returns=True,
    ),
    Workload(
        "Edit distance",
        edit_distance,
        (),
        _sequences,
        _LENGTHS,
        "two sequences of {:,}, int32",
        _cells,
    ),
    Workload(
        "Time warping",
        time_warping,
        (),
        _series,
        ((200,), (4000,), (12_000,)),
        "two series of {:,}, float64",
        _cells,
    ),
    Workload(
        "Gauss-Seidel",
        gauss_seidel,
        (),
        _grid,
        ((150, 2), (2048, 10), (4096, 50)),
        "{1} sweeps of {0} x {0}, float64",
        lambda side, sweeps: (side - 2) ** 2 * sweeps,
        written=(),
        updated=(-1,),
    ),
)
