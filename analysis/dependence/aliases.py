"""Whether the arrays that a loop writes share memory, with each other or within themselves.

The dependence test takes different arrays, and different elements of one, to be different memory.
That is no property of the code, so the guard asks here on every entry. Arguments that are the very
same view have already become one array. `mappings` finds what addresses do not show.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from liftgpu.analysis.dependence.mappings import find_alias, lender_of, share_addresses


def find_overlap(
    written: Sequence[NDArray[Any]], touched: Sequence[NDArray[Any]]
) -> tuple[int, int] | None:
    """Return the positions of a written part and a touched one that may share an element."""
    for k, part in enumerate(written):
        if not part.size:
            continue
        if not part.flags.forc and _folds(part):
            return k, k
        for other, used in enumerate(touched):
            if other != k and share_addresses(part, used):
                return k, other
    return None


def are_apart(arrays: Sequence[NDArray[Any]], written: Sequence[int]) -> bool:
    """Whether the arrays at these positions are sure to share nothing, whichever parts are used."""
    for k in written:
        flags = (array := arrays[k]).flags
        if not flags.forc and _folds(array):
            return False
        for position, other in enumerate(arrays):
            # Two arrays that each own their memory are the usual case, and the quickest to tell.
            separate = other is not array and flags.owndata and other.flags.owndata
            if position != k and not separate and share_addresses(array, other):
                return False
        if not flags.owndata and lender_of(array) is not None and find_alias([array], arrays):
            return False
    return True


def _folds(array: NDArray[Any]) -> bool:
    """Whether some axis steps by less than the faster axes span."""
    span = array.itemsize
    for stride, length in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if length > 1 and stride < span:
            return True
        span += stride * (length - 1)
    return False
