"""The loops that calls to NumPy stand for, which are only ever lifted."""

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


def every_place(numbered: Any, generate: Any, out: Any) -> None:
    for k, item in numbered:
        _store_each(out, k, generate((item,)))


def _store_each(out: Any, k: int, values: Any) -> None:
    for value in values:
        out[k] = value


def every_fit(items: Any, generate: Any, dtype: Any, out: list[Any]) -> None:
    """A value that does not fit the dtype is a fault, so that no later one is computed."""
    for item in items:
        _append_if_fit(generate((item,)), dtype, out)


def _append_if_fit(values: Any, dtype: Any, out: list[Any]) -> None:
    for value in values:
        np.empty(1, dtype)[0] = value
        out.append(value)
