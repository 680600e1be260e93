"""The loops that `np.vectorize` and `np.apply_along_axis` stand for, which are only ever lifted."""

from __future__ import annotations

from typing import Any

import numpy as np


def every_element(positions: Any, function: Any, columns: Any, outs: Any) -> None:
    for k in positions:
        result = function(*_items_at(columns, k))
        _store_at(outs, k, (result,) if len(outs) == 1 else result)


def _items_at(columns: Any, k: int) -> Any:
    """A recursion is unrolled, where a loop would have one body for columns of all types."""
    if not columns:
        return ()
    return (columns[0][k].item(),) + _items_at(columns[1:], k)  # noqa: RUF005 (that makes a list)


def _store_at(outs: Any, k: int, results: Any) -> None:
    if not isinstance(results, tuple) or len(results) != len(outs):
        raise ValueError
    if outs:
        outs[0][k] = results[0]
        _store_at(outs[1:], k, results[1:])


def every_lane(places: Any, function: Any, lanes: Any, others: Any, out: Any) -> None:
    for place in places:
        _store_lane(out, place, function(lanes[place], *others))


def _store_lane(out: Any, place: Any, result: Any) -> None:
    out[place] = np.asarray(result) if isinstance(result, (tuple, list)) else result
