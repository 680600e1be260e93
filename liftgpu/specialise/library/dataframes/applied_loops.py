"""The loops that pandas' `apply` and `map` stand for. CPython never runs them.

The functions that they call have their lowerings in `applied.py`. This module is loaded before the
compiler is, so it imports none of that.
"""

from __future__ import annotations

from typing import Any

import numpy as np

# The tags of results. One that no kernel has computed has the tag 0.
OBJECT = 1
NUMBER_CLASSES: dict[int, type] = dict(
    enumerate((float, np.float64, int, np.int64, bool, np.bool_), start=2)
)


def items(positions: Any, series: Any, function: Any, args: Any, results: Any) -> None:
    for k in positions:
        keep(results, k, function(item_of(series, k), *args))


def rows(positions: Any, frame: Any, function: Any, args: Any, results: Any) -> None:
    for k in positions:
        keep(results, k, function(row_of(frame, k), *args))


def item_of(series: Any, position: int) -> Any:
    """Return the item that `Series.apply` passes."""
    raise NotImplementedError


def row_of(frame: Any, position: int) -> Any:
    """Return the row that `DataFrame.apply` passes."""
    raise NotImplementedError


def keep(results: Any, position: int, result: Any) -> None:
    """Store the result's tag, and either store its bits or append it to a list of objects."""
    raise NotImplementedError
