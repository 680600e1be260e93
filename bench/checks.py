"""A workload's arguments, put back before each run and compared with a reference after it."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

import numpy as np

from bench.contenders import WrongResult
from bench.pieces import assign, copy, in_pieces
from bench.programs import Array
from bench.workloads import Workload

_UNWRITTEN = 77  # so that an element that is not written shows
_PIECE = 1 << 21  # bytes, which stay in a core's cache


def differing(got: Array, expected: Array, tolerance: float) -> int:
    """The elements that are further apart than the tolerance, or are not numbers."""
    ours, theirs = got.reshape(-1), expected.reshape(-1)

    def count(piece: slice) -> int:
        close = ours[piece] == theirs[piece]
        if tolerance and not close.all():
            close = np.abs(ours[piece] - theirs[piece]) <= tolerance
        return int(close.size - np.count_nonzero(close))

    return sum(in_pieces(count, len(ours), _PIECE // ours.itemsize))


class Case:
    """The first result that is checked becomes the reference."""

    def __init__(self, workload: Workload, size: str) -> None:
        self.workload = workload
        self.arguments = workload.arguments(*workload.size(size))
        self.expected: list[Array] = []
        self._against = ""
        self._fused = False
        self._originals = {index: copy(self.arguments[index]) for index in workload.updated}

    def run(self, function: Callable[..., Any]) -> tuple[Any, float]:
        """The value, and the time by the wall clock."""
        for index in self.workload.outputs:
            assign(self.arguments[index], self._originals.get(index, _UNWRITTEN))
        start = time.perf_counter()
        value = function(*self.arguments)
        return value, time.perf_counter() - start

    def check(self, name: str, value: Any, fused: bool = False) -> int:
        """How many elements of the last run differ, which few may, and only by fusing."""
        results = [self.arguments[index] for index in self.workload.outputs]
        if self.workload.returns:
            results.append(np.array([value]))
        if not self.expected:
            self.expected, self._against, self._fused = list(map(copy, results)), name, fused
            return 0
        pairs = zip(results, self.expected, strict=True)
        wrong = sum(differing(*pair, self.workload.tolerance) for pair in pairs)
        total = sum(result.size for result in results)
        if wrong > (fused or self._fused) * self.workload.fused_share * total:
            raise WrongResult(f"{wrong} of {total} elements differ from those of {self._against}.")
        return wrong
