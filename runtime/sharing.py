"""Arrays that another thread, process or device may be writing while a kernel runs.

Results return in whole rows. Where a loop skips elements of those rows, writing their old values
back would undo what others stored there meanwhile, so then only the changes are written.
"""

from __future__ import annotations

import threading
from typing import Any

import numpy as np
from numpy.typing import NDArray

from liftgpu.runtime import transfer
from liftgpu.runtime.job import Part


def has_other_writers(part: Part) -> bool:
    return (
        part.is_written
        and not part.overwritten
        and (part.shared or is_contested(owner_of(part.host)))
    )


def owner_of(array: NDArray[Any]) -> NDArray[Any]:
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


def is_contested(owner: NDArray[Any]) -> bool:
    if not owner.flags.owndata:  # it may be mapped or shared memory
        return True
    if threading.active_count() == 1:
        return False
    return sum(not thread.name.startswith("liftgpu-") for thread in threading.enumerate()) > 1


def write_back(part: Part, rows: NDArray[Any], before: NDArray[Any] | None) -> None:
    """Store the written rows or, given what they held before, the elements that differ."""
    if before is None:
        transfer.copy(part.host[part.written], rows)
    else:
        store_changes(part.host[part.written], rows, before)


def store_changes(target: NDArray[Any], rows: NDArray[Any], before: NDArray[Any]) -> None:
    np.copyto(target, rows, where=differs(rows, before))


def differs(rows: NDArray[Any], before: NDArray[Any]) -> NDArray[np.bool_]:
    """By their bits."""
    word = f"u{min(rows.itemsize, 8)}"
    changed: NDArray[np.bool_] = rows.view(word) != before.view(word)
    if changed.shape == rows.shape:
        return changed
    return np.asarray(changed.reshape(*rows.shape, -1).any(axis=-1))
