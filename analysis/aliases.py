"""Whether the arrays that a loop writes share memory, with each other or within themselves.

The dependence test takes different arrays, and different elements of one, to be different memory.
That is no property of the code, so the guard asks here on every entry. Arguments that are the very
same view have already become one array.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

# Deciding overlap exactly is NP-complete. Usual views take a handful of steps.
_MAX_WORK = 10_000


def find_overlap(
    arrays: Sequence[NDArray[Any]], written: Sequence[int], used: Sequence[int]
) -> tuple[int, int] | None:
    """The positions of a written array and a used one that may share an element."""
    for k in written:
        if not arrays[k].flags.forc and _folds(arrays[k]):
            return k, k
        for other in used:
            if other != k and _share(arrays[k], arrays[other]):
                return k, other
    return None


def _share(a: NDArray[Any], b: NDArray[Any]) -> bool:
    try:
        return bool(np.shares_memory(a, b, max_work=_MAX_WORK))
    except np.exceptions.TooHardError:
        return True


def _folds(array: NDArray[Any]) -> bool:
    """Whether some axis steps by less than the faster axes span."""
    span = array.itemsize
    for stride, length in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if length > 1 and stride < span:
            return True
        span += stride * (length - 1)
    return False
