"""Copies of arguments that a function cannot tell from the originals."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

_ALIGNMENT = 64


def snapshot(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any]:
    """A deep copy, in which array arguments keep their strides and the memory that they share."""
    arrays = [x for x in (*args, *kwargs.values()) if type(x) in (np.ndarray, np.memmap)]
    groups: list[list[NDArray[Any]]] = []
    end = 0
    for array in sorted((x for x in arrays if x.size and not x.dtype.hasobject), key=byte_bounds):
        if byte_bounds(array)[0] >= end:
            groups.append([])
        groups[-1].append(array)
        end = max(end, byte_bounds(array)[1])
    copies: dict[int, Any] = {}
    for group in groups:
        start = byte_bounds(group[0])[0] // _ALIGNMENT * _ALIGNMENT
        memory = np.empty(max(byte_bounds(x)[1] for x in group) - start, np.uint8)
        for array in group:
            twin = np.ndarray(
                array.shape, array.dtype, memory, array.ctypes.data - start, array.strides
            )
            twin[...] = array
            twin.flags.writeable = array.flags.writeable
            copies[id(array)] = twin
    return copy.deepcopy((args, kwargs), copies)
