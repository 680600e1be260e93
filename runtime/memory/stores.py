"""Storing a run's results in the host's arrays, without undoing what others wrote meanwhile."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from liftgpu.runtime.devices import transfer


def store(target: NDArray[Any], rows: NDArray[Any], before: NDArray[Any] | None) -> None:
    """Store the rows or, given what they held before, the elements that differ."""
    if before is None:
        transfer.copy(target, rows)
    else:
        store_changes(target, rows, before)


def store_changes(target: NDArray[Any], rows: NDArray[Any], before: NDArray[Any]) -> None:
    """What someone else has stored meanwhile counts as the later write, and stays."""
    theirs = differs(np.asarray(target, before.dtype, order="C"), before)
    np.copyto(target, rows, where=differs(rows, before) & ~theirs)


def differs(rows: NDArray[Any], before: NDArray[Any]) -> NDArray[np.bool_]:
    """Compare elements by their bits."""
    word = f"u{min(rows.itemsize, 8)}"
    changed: NDArray[np.bool_] = rows.view(word) != before.view(word)
    if changed.shape == rows.shape:
        return changed
    return np.asarray(changed.reshape(*rows.shape, -1).any(axis=-1))
