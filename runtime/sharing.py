"""Arrays that another thread, process or device may be writing while a kernel runs.

Results return in whole rows. Where a loop skips elements of those rows, writing their old values
back would undo what others stored there meanwhile, so then only the changes are written.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from liftgpu.runtime import transfer
from liftgpu.runtime.other_threads import has_other_threads

if TYPE_CHECKING:
    from liftgpu.runtime.job import Part


def has_other_writers(part: Part, may_stop: bool = False) -> bool:
    """Whether others may write elements of the written rows that the run does not store.

    A run that `may_stop` early is not sure to store any. Ask before the rows are read, since a
    thread may write them and then end.
    """
    return (
        part.is_written
        and (may_stop or not part.overwritten)
        and (part.shared or is_contested(owner_of(part.host)))
    )


def owner_of(array: NDArray[Any]) -> NDArray[Any]:
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


def is_contested(owner: NDArray[Any]) -> bool:
    """Memory that an array does not own may be mapped, and so be other processes' too."""
    return not owner.flags.owndata or has_other_threads()


def store(target: NDArray[Any], rows: NDArray[Any], before: NDArray[Any] | None) -> None:
    """Store the rows or, given what they held before, the elements that differ."""
    if before is None:
        transfer.copy(target, rows)
    else:
        store_changes(target, rows, before)


def store_changes(target: NDArray[Any], rows: NDArray[Any], before: NDArray[Any]) -> None:
    np.copyto(target, rows, where=differs(rows, before))


def differs(rows: NDArray[Any], before: NDArray[Any]) -> NDArray[np.bool_]:
    """By their bits."""
    word = f"u{min(rows.itemsize, 8)}"
    changed: NDArray[np.bool_] = rows.view(word) != before.view(word)
    if changed.shape == rows.shape:
        return changed
    return np.asarray(changed.reshape(*rows.shape, -1).any(axis=-1))
