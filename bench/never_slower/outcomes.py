"""Comparing what two runs of a program have returned."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

_TOLERANCE = 1e-6  # since a sum that threads share may be added in another order


def is_same(got: Any, expected: Any) -> bool:
    if type(got) is not type(expected):
        return False
    if isinstance(got, np.ndarray | np.generic):
        if (got.shape, got.dtype) != (expected.shape, expected.dtype):
            return False
        if got.dtype.kind not in "fc":
            return bool(np.array_equal(got, expected))
        tolerance = max(_TOLERANCE, 100 * float(np.finfo(expected.dtype).eps))
        return bool(np.allclose(got, expected, rtol=tolerance, atol=0))
    if isinstance(got, dict):
        return is_same(list(got.items()), list(expected.items()))
    if isinstance(got, list | tuple):
        return len(got) == len(expected) and all(map(is_same, got, expected))
    if isinstance(got, float):
        return math.isclose(got, expected, rel_tol=_TOLERANCE)
    return bool(got == expected)
