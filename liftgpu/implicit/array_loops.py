"""The loops that calls to NumPy stand for, which are only ever lifted."""

from __future__ import annotations

from typing import Any

import numpy as np

from liftgpu.specialise.library.iterables.mapping_recipes import as_numpy, items_at


def every_element(positions: Any, function: Any, columns: Any, outs: Any) -> None:
    for k in positions:
        result = function(*items_at(columns, k))
        _store_at(outs, k, (result,) if len(outs) == 1 else result)


def _store_at(outs: Any, k: int, results: Any) -> None:
    if not isinstance(results, tuple) or len(results) != len(outs):
        raise ValueError
    if outs:
        outs[0][k] = results[0]
        _store_at(outs[1:], k, results[1:])


def every_lane(places: Any, function: Any, lanes: Any, others: Any, out: Any) -> None:
    for place in places:
        out[place] = as_numpy(function(lanes[place], *others))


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
