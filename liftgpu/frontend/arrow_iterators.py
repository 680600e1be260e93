"""How far an iterator over a `pyarrow.ChunkedArray` has come, which it has no way to tell.

It is a generator of Cython's, within which another runs over the present chunk. That one keeps its
index as a C integer, in the object that holds its variables. A probe finds the place, and tries it.
"""

from __future__ import annotations

import ctypes
import functools
import gc
import sys
from typing import Any

_WORD = ctypes.sizeof(ctypes.c_ssize_t)
_PROBED = [[0] * 5, [], [0] * 4]  # the chunks of the array on which it is tried


def position(generator: Any) -> tuple[Any, int] | None:
    """If a generator is within a loop over such an array, return that and how much it has taken."""
    if "pyarrow" not in sys.modules or (offset := _offset()) is None:
        return None
    found = (_position(x, offset) for x in gc.get_referents(generator) if _is_of_cython(x))
    return next(filter(None, found), None)


def _is_of_cython(value: object) -> bool:
    return type(value).__name__ == "generator" and type(value).__module__.startswith("_cython")


def _variables(generator: Any, name: str) -> Any:
    """Return the object that holds the variables of a running generator, if it has this name."""
    if not _is_of_cython(generator) or generator.__qualname__ != name:
        return None
    scopes = (x for x in gc.get_referents(generator) if "scope_struct" in type(x).__name__)
    return next(scopes, None)


def _position(generator: Any, offset: int) -> tuple[Any, int] | None:
    held = gc.get_referents(_variables(generator, "ChunkedArray.__iter__"))
    arrays = [x for x in held if type(x) is sys.modules["pyarrow"].ChunkedArray]
    of_items = [found for x in held if (found := _variables(x, "Array.__iter__"))]
    of_chunks = [found for x in held if (found := _variables(x, "ChunkedArray.iterchunks"))]
    numbers = [x for x in gc.get_referents(*of_chunks) if type(x) is int]
    if not len(arrays) == len(of_items) == len(numbers) == 1:
        return None
    if offset + _WORD > type(of_items[0]).__basicsize__:
        return None
    index = ctypes.c_ssize_t.from_address(id(of_items[0]) + offset).value
    return arrays[0], sum(map(len, arrays[0].chunks[: numbers[0]])) + index + 1


@functools.cache
def _offset() -> int | None:
    """Return the place of the index, if there is one that gives the right position throughout."""
    pyarrow = sys.modules["pyarrow"]
    array = pyarrow.chunked_array(_PROBED, pyarrow.int8())

    def is_right(offset: int) -> bool:
        iterator = iter(array)
        found = (_position(iterator, offset) for _ in iterator)
        return [x and x[1] for x in found] == list(range(1, len(array) + 1))

    offsets = range(object.__basicsize__, 16 * _WORD, _WORD)
    return next(filter(is_right, offsets), None)
