"""The loops over all of a column's objects, in the forms that CPython runs fastest.

Bytecode that names an attribute reaches it twice as fast as `getattr` or the C API does. So each
loop is written for one name, and then copied with another.
"""

from __future__ import annotations

import collections
import functools
import marshal
from collections.abc import Iterable
from types import CodeType, FunctionType, MethodType
from typing import Any

import numpy as np
from numpy.typing import NDArray

# How version 2 of `marshal` writes a list's head, and then each object that is exactly a float.
_HEAD, _FLOAT = 5, np.dtype([("code", "u1"), ("value", "<f8")])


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


def doubles(objects: list[Any]) -> NDArray[np.float64] | None:
    """Their values, if all are floats. That takes one pass for both."""
    try:
        data = marshal.dumps(objects, 2) if objects and type(objects[0]) is float else b""
    except ValueError:
        return None
    if len(data) != _HEAD + _FLOAT.itemsize * len(objects):
        return None
    written = np.frombuffer(data, _FLOAT, offset=_HEAD)
    return written["value"] if (written["code"] == ord("g")).all() else None


def ids(objects: list[Any]) -> NDArray[np.int64]:
    pointers = np.fromiter(objects, object, len(objects)).tobytes()
    return np.frombuffer(pointers, np.intp).astype(np.int64)


def drain(results: Iterable[object]) -> None:
    collections.deque(results, maxlen=0)
