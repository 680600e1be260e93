"""Arrays that another thread, process or device may be writing while a kernel runs.

Results return in whole rows. Where a loop skips elements of those rows, writing their old values
back would undo what others stored there meanwhile, so then only the changes are written.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from liftgpu.analysis.dependence.mappings import ObjectMemory
from liftgpu.runtime.support.other_threads import has_other_threads

if TYPE_CHECKING:
    from liftgpu.runtime.memory.job import ArraySlice

CONTROL_BYTES = 1 << 18  # an array that holds flags or counters is seldom larger


def has_other_writers(part: ArraySlice, may_stop: bool = False) -> bool:
    """Whether others may write elements of the written rows that have to stay as they wrote them.

    Ask before the rows are read, since a thread may write them and then end.
    """
    return leaves_elements(part, may_stop) and (part.shared or may_be_shared(owner_of(part.host)))


def leaves_elements(part: ArraySlice, may_stop: bool = False) -> bool:
    """Whether a run skips elements of the written rows, or updates counters there.

    A run that `may_stop` early is not sure to store any.
    """
    may_be_counters = part.read_first and part.host.nbytes <= CONTROL_BYTES
    return part.is_written and (may_stop or not part.overwritten or may_be_counters)


def owner_of(array: NDArray[Any]) -> NDArray[Any]:
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


def may_be_shared(owner: NDArray[Any]) -> bool:
    """Memory that an array does not own may be mapped, and so be other processes' too."""
    lender: object = owner.base
    is_private = owner.flags.owndata or isinstance(lender, ObjectMemory)
    return not is_private or has_other_threads()
