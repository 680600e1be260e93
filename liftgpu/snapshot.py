"""A copy of all that a call could change, which the function cannot tell from the original."""

from __future__ import annotations

import contextlib
import copy
import gc
from collections.abc import Iterable, Iterator
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from liftgpu.passes.standin import StandIn

_ALIGNMENT = 64
_SHARED = (type, ModuleType, CodeType)


def snapshot(function: FunctionType, args: Any, kwargs: Any) -> tuple[Any, Any, FunctionType]:
    """The arguments and the function, with its defaults, its cells and the globals that it names.

    Helpers from its own module get the same copies. Arrays keep their strides and the memory that
    they share. Classes and other modules are not copied, nor is what cannot be, such as a file.
    """
    namespace = function.__globals__
    reached = list(_reach([function, args, kwargs], namespace))
    copies = _twins([x for x in reached if type(x) in (np.ndarray, np.memmap)])
    copies |= {id(x): x for x in reached if isinstance(x, ModuleType) or _is_foreign(x, namespace)}
    functions = [x for x in reached if type(x) is FunctionType and id(x) not in copies]
    cells = {id(cell): CellType() for x in functions for cell in x.__closure__ or ()}
    twin_namespace = dict(namespace)
    for x in functions:
        closure = tuple(cells[id(cell)] for cell in x.__closure__ or ())
        copies[id(x)] = FunctionType(x.__code__, twin_namespace, x.__name__, None, closure)
    copies |= {
        id(x): copies[id(x._original)]
        for x in reached
        if isinstance(x, StandIn) and id(x._original) in copies
    }
    for x in reached:
        if id(x) not in copies and not _can_copy(x):
            copies[id(x)] = x
    for x in functions:
        twin = copies[id(x)]
        twin.__defaults__, twin.__kwdefaults__ = copy.deepcopy(
            (x.__defaults__, x.__kwdefaults__), copies
        )
        twin_namespace |= {name: copy.deepcopy(value, copies) for name, value in _globals(x)}
        for cell in x.__closure__ or ():
            with contextlib.suppress(ValueError):  # it is empty
                cells[id(cell)].cell_contents = copy.deepcopy(cell.cell_contents, copies)
    return *copy.deepcopy((args, kwargs), copies), copies[id(function)]


def _is_foreign(value: Any, namespace: dict[str, Any]) -> bool:
    return type(value) is FunctionType and value.__globals__ is not namespace


def _can_copy(value: Any) -> bool:
    if hasattr(type(value), "__deepcopy__") or (
        type(value).__module__ == "builtins" and isinstance(value, _PLAIN)
    ):
        return True
    try:
        value.__reduce_ex__(4)
    except TypeError:
        return False
    return True


_PLAIN = (int, float, complex, str, bytes, tuple, list, dict, set, FunctionType)


def _globals(function: FunctionType) -> list[tuple[str, Any]]:
    def names(code: CodeType) -> Iterator[str]:
        yield from code.co_names
        yield from (x for inner in code.co_consts if type(inner) is CodeType for x in names(inner))

    namespace = function.__globals__
    return [(name, namespace[name]) for name in names(function.__code__) if name in namespace]


def _reach(roots: Iterable[Any], namespace: dict[str, Any]) -> Iterator[Any]:
    pending, seen = list(roots), set()
    while pending:
        if id(value := pending.pop()) in seen or type(value) in (int, float, str):
            continue
        seen.add(id(value))
        yield value
        if isinstance(value, StandIn):
            pending.append(value._original)
        elif type(value) is not FunctionType:
            opaque = isinstance(value, _SHARED) or hasattr(type(value), "__deepcopy__")
            pending += () if opaque or not _can_copy(value) else gc.get_referents(value)
        elif not _is_foreign(value, namespace):
            pending += [value.__defaults__, value.__kwdefaults__, *(x for _, x in _globals(value))]
            pending += gc.get_referents(*value.__closure__ or ())


def _twins(arrays: list[NDArray[Any]]) -> dict[int, Any]:
    groups: list[list[NDArray[Any]]] = []
    end = 0
    for array in sorted((x for x in arrays if x.size and not x.dtype.hasobject), key=byte_bounds):
        if byte_bounds(array)[0] >= end:
            groups.append([])
        groups[-1].append(array)
        end = max(end, byte_bounds(array)[1])
    copies: dict[int, Any] = {}
    for group in groups:
        if len(group) == 1 and (only := group[0]).flags.owndata:  # and so will its twin
            copies[id(only)] = twin = only.copy("K")
            twin.flags.writeable = only.flags.writeable
            continue
        start = byte_bounds(group[0])[0] // _ALIGNMENT * _ALIGNMENT
        memory = np.empty(max(byte_bounds(x)[1] for x in group) - start, np.uint8)
        for array in group:
            twin = np.ndarray(
                array.shape, array.dtype, memory, array.ctypes.data - start, array.strides
            )
            twin[...] = array
            twin.flags.writeable = array.flags.writeable
            copies[id(array)] = twin
    return copies
