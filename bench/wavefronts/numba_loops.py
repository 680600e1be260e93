"""The nests in order under Numba, with the neighbour to the left kept in a register.

That neighbour comes last in each expression, so the chain from one element to the next is short.
"""

from __future__ import annotations

import math

import numpy as np

from bench.programs import Array


def local_alignment(a: Array, b: Array, score: Array) -> int:
    """What comes from the row above is a loop of its own, which vectorises."""
    score[0, :] = 0
    best = 0
    for i in range(len(a)):
        above, row, letter = score[i], score[i + 1], a[i]
        row[0] = left = 0
        for j in range(len(b)):
            row[j + 1] = max(0, above[j] + (2 if letter == b[j] else -1), above[j + 1] - 1)
            best = max(best, row[j + 1])
        for j in range(len(b)):
            row[j + 1] = left = max(row[j + 1], left - 1)
    return best


def edit_distance(a: Array, b: Array, edits: Array) -> None:
    edits[0, :] = np.arange(len(b) + 1)
    for i in range(len(a)):
        above, row, letter = edits[i], edits[i + 1], a[i]
        row[0] = left = i + 1
        for j in range(len(b)):
            others = min(above[j] + (letter != b[j]), above[j + 1] + 1)
            row[j + 1] = left = min(others, left + 1)


def time_warping(a: Array, b: Array, cost: Array) -> None:
    cost[0, :] = math.inf
    cost[0, 0] = 0.0
    for i in range(len(a)):
        above, row, value = cost[i], cost[i + 1], a[i]
        row[0] = left = math.inf
        for j in range(len(b)):
            row[j + 1] = left = abs(value - b[j]) + min(min(above[j], above[j + 1]), left)


def gauss_seidel(sweeps: int, u: Array) -> None:
    for _ in range(sweeps):
        for i in range(1, len(u) - 1):
            above, row, below = u[i - 1], u[i], u[i + 1]
            left = row[0]
            for j in range(len(row) - 2):
                row[j + 1] = left = 0.25 * (above[j + 1] + below[j + 1] + row[j + 2] + left)
