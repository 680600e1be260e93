"""`np.vectorize` and `np.apply_along_axis`, written in the Python that liftgpu lifts."""

from __future__ import annotations

from typing import Any

import numpy as np


def vectorized(function: Any, dtype: Any, length: int, arguments: Any) -> Any:
    """NumPy's first call, which finds the dtype, gets NumPy's numbers, and the others Python's."""
    columns = _copies(arguments, length)
    if dtype is None:
        dtype = np.result_type(function(*_firsts(columns)))
    out = np.empty(length, dtype)
    for k in range(length):
        out[k] = function(*items_at(columns, k))
    return out


def _copies(arguments: Any, length: int) -> Any:
    if not arguments:
        return ()
    column = np.empty(length, np.result_type(arguments[0]))
    column[:] = arguments[0]
    return (column,) + _copies(arguments[1:], length)  # noqa: RUF005 (that makes a list)


def _firsts(columns: Any) -> Any:
    return (columns[0][0],) + _firsts(columns[1:]) if columns else ()  # noqa: RUF005


def items_at(columns: Any, k: int) -> Any:
    """A recursion is unrolled, where a loop would have one body for columns of all types."""
    return (columns[0][k].item(),) + items_at(columns[1:], k) if columns else ()  # noqa: RUF005


def along_rows(function: Any, rows: Any, others: Any) -> Any:
    """The first result decides the shape and the dtype of all."""
    first = as_numpy(function(rows[0], *others))
    out = np.empty((len(rows),) + np.shape(first), np.result_type(first))  # noqa: RUF005
    out[0] = first
    for k in range(1, len(rows)):
        out[k] = as_numpy(function(rows[k], *others))
    return out


def as_numpy(result: Any) -> Any:
    return np.asarray(result) if isinstance(result, (tuple, list)) else result
