"""Between vectors and long lists whose items are all bools, all ints or all floats.

A list is read a block at a time, so that what is copied stays in the processor's cache.
"""

from __future__ import annotations

import gc
import marshal
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from liftgpu.packing import bulk

BLOCK = 1 << 15  # items

# CPython has one object for each of these ints, and keeps them in an array.
_SMALL_INTS = range(-5, 257)
_SMALL_INT = np.dtype(np.int16)

# Equal ints are looked for among at least so many, if they span at most so many times that.
_MANY_INTS, _SPAN = 1 << 10, 4

# Version 2 of `marshal` writes a list's head, and then for each item a letter and a value.
_HEAD = 5
_MARSHALLED: dict[type, tuple[int, np.dtype[Any]]] = {
    int: (ord("i"), np.dtype([("letter", "u1"), ("value", "<i4")])),
    float: (ord("g"), np.dtype([("letter", "u1"), ("value", "<f8")])),
}


def read(items: list[Any], count: int) -> NDArray[Any] | None:
    """The values of the first items, in a narrow type, or None unless all have one such class.

    It is None too if an int needs over 32 bits, or if the list has become too short.
    """
    values = None
    for start in range(0, count, BLOCK):
        stop = min(start + BLOCK, count)
        block = items[start:stop]
        if len(block) != stop - start or (found := _read_block(block)) is None:
            return None
        if values is None:
            values = np.empty(count, found.dtype)
        elif found.dtype.kind != values.dtype.kind:
            return None
        elif found.itemsize > values.itemsize:
            values = values.astype(found.dtype)
        values[start:stop] = found
    return values


def class_of(values: NDArray[Any]) -> type:
    """Of the items that `read` gave these values for."""
    return {"b": bool, "i": int, "f": float}[values.dtype.kind]


def are_interned(values: NDArray[Any]) -> bool:
    """Whether each item that `read` gave a value for is the object that CPython keeps for it."""
    return values.dtype in (np.dtype(bool), _SMALL_INT)


def ints(values: NDArray[np.int64]) -> list[int]:
    """Where most values repeat, equal ones share an object, which is quicker to make and free."""
    shared = _shared(values) if len(values) >= _MANY_INTS else None
    found: list[int] = (values if shared is None else shared).tolist()
    return found


def _shared(values: NDArray[np.int64]) -> NDArray[np.object_] | None:
    low, high = int(values.min()), int(values.max())
    if high - low > _SPAN * len(values) or (low in _SMALL_INTS and high in _SMALL_INTS):
        return None
    offsets, is_present = values - low, np.zeros(high - low + 1, bool)
    is_present[offsets] = True
    if 2 * np.count_nonzero(is_present) > len(values):
        return None
    distinct, objects = np.flatnonzero(is_present), np.empty(len(is_present), object)
    objects[distinct] = distinct + low
    return objects.take(offsets)


def _read_block(block: list[Any]) -> NDArray[Any] | None:
    kind = type(block[0])
    if kind is bool:
        return _bools(block)
    if kind is int and (found := _small_ints(block)) is not None:
        return found
    return _marshalled(block, kind) if kind is int or kind is float else None


def _bools(block: list[Any]) -> NDArray[np.bool_] | None:
    ids = bulk.borrowed_ids(block)
    values: NDArray[np.bool_] = ids == id(True)
    return values if (values | (ids == id(False))).all() else None


def _small_ints(block: list[Any]) -> NDArray[Any] | None:
    if not (stride := _small_int_stride()):
        return None
    offsets = bulk.borrowed_ids(block) - id(_SMALL_INTS[0])
    if offsets.view(np.uintp).max() >= stride * len(_SMALL_INTS):
        return None
    values: NDArray[Any] = offsets.astype(_SMALL_INT) // stride + _SMALL_INTS[0]
    return values


@cache
def _small_int_stride() -> int:
    """The bytes from each small int to the next, or zero if another object could lie between."""
    first, second = list(_SMALL_INTS), np.array(_SMALL_INTS).tolist()
    stride, *others = set(np.diff(bulk.ids(first)).tolist())
    is_dense = not others and 0 < stride < (1).__sizeof__() + object.__basicsize__
    return int(stride) if is_dense and np.array_equal(bulk.ids(first), bulk.ids(second)) else 0


def _marshalled(block: list[Any], kind: type) -> NDArray[Any] | None:
    # `marshal` would follow a cycle of lists without end, and call an instance's `__buffer__`.
    if gc.get_referents(*block):
        return None
    letter, item = _MARSHALLED[kind]
    try:
        data = marshal.dumps(block, 2)
    except (ValueError, MemoryError):
        return None
    if len(data) != _HEAD + item.itemsize * len(block):
        return None
    written = np.frombuffer(data, item, offset=_HEAD)
    return written["value"] if (written["letter"] == letter).all() else None
