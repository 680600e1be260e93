"""The loops over all of a column's objects, in the forms that CPython runs fastest.

Bytecode that names an attribute reaches it twice as fast as `getattr` or the C API does. So each
loop is written for one name, and then copied with another.
"""

from __future__ import annotations

import collections
import ctypes
import functools
import sys
from collections.abc import Iterable
from types import CodeType, FunctionType, MethodType
from typing import Any

import numpy as np
from numpy.typing import NDArray

# A list ends with the address of its items, and the number that it has room for.
_WORD = ctypes.sizeof(ctypes.c_void_p)
_ITEMS_OFFSET, _ROOM_OFFSET = list.__basicsize__ - 2 * _WORD, list.__basicsize__ - _WORD
_ENDLESS = 1 << 61  # references
_Memory = ctypes.c_char * sys.maxsize


def _get(objects: list[Any]) -> list[Any]:
    return [x.ATTRIBUTE for x in objects]


def _set(objects: Iterable[Any], values: Iterable[Any]) -> None:
    for x, value in zip(objects, values, strict=True):
        x.ATTRIBUTE = value


def _inherit(objects: list[Any], function: Any) -> bool:
    bound: Any = MethodType
    for x in objects:
        method = x.ATTRIBUTE
        if type(method) is not bound or method.__func__ is not function or method.__self__ is not x:
            return False
    return True


@functools.lru_cache(maxsize=1024)
def _named(template: Any, name: str) -> Any:
    def renamed(code: CodeType) -> CodeType:
        return code.replace(
            co_names=tuple(name if x == "ATTRIBUTE" else x for x in code.co_names),
            co_consts=tuple(renamed(x) if type(x) is CodeType else x for x in code.co_consts),
        )

    return FunctionType(renamed(template.__code__), globals())


def get_all(objects: list[Any], name: str) -> list[Any]:
    found: list[Any] = _named(_get, name)(objects)
    return found


def set_all(objects: Iterable[Any], name: str, values: Iterable[Any]) -> None:
    _named(_set, name)(objects, values)


def all_inherit(objects: list[Any], name: str, function: Any) -> bool:
    """Whether none of them hides its class's method. Their dictionaries are not made for this."""
    return bool(_named(_inherit, name)(objects, function))


def ids(objects: list[Any]) -> NDArray[np.int64]:
    """Of the items of a list that no other code holds."""
    return borrowed_ids(objects).astype(np.int64)


def borrowed_ids(objects: list[Any]) -> NDArray[np.intp]:
    """As `ids`, but only to be read, and only while the list lives and stays as it is."""
    if objects and _has_known_layout():
        return _item_addresses(objects)
    return np.fromiter(map(id, objects), np.intp, len(objects))


def store_bools(objects: list[Any], start: int, values: NDArray[np.bool_]) -> None:
    """Assign a slice of a list that has only bools, and that no other thread changes.

    Since bools are never freed, it is enough to write their addresses.
    """
    stop = start + len(values)
    if _make_bools_immortal() and _has_known_layout() and stop <= len(objects):
        addresses = (values * (id(True) - id(False)) + id(False)).data.cast("B")
        _items_memory(objects)[start * _WORD : stop * _WORD] = addresses
    else:
        objects[start:stop] = values.tolist()


def _item_addresses(objects: list[Any]) -> NDArray[np.intp]:
    return np.frombuffer(_items_memory(objects).toreadonly(), np.intp, len(objects))


def _items_memory(objects: list[Any]) -> memoryview:
    address = ctypes.c_size_t.from_address(id(objects) + _ITEMS_OFFSET).value
    return memoryview(_Memory.from_address(address)).cast("B")


@functools.cache
def _has_known_layout() -> bool:
    probe = [object()] * 3
    if ctypes.c_ssize_t.from_address(id(probe) + _ROOM_OFFSET).value != len(probe):
        return False
    return np.array_equal(_item_addresses(probe), list(map(id, probe)))


@functools.cache
def _make_bools_immortal() -> bool:
    """Return whether no number of uncounted references could now free them.

    CPython 3.11 counts them, so they get a count that nothing can use up, as in later versions.
    """
    before, held = sys.getrefcount(True), [True] * 1000
    if sys.getrefcount(held[0]) == before:
        return True
    counts = [ctypes.c_ssize_t.from_address(id(x)) for x in (True, False)]
    if sys.maxsize < _ENDLESS or not before + 900 < counts[0].value < before + 1100:
        return False
    for count in counts:
        count.value += _ENDLESS
    return True


def drain(results: Iterable[object]) -> None:
    collections.deque(results, maxlen=0)
