"""A copy of all that a call could change, which the function cannot tell from the original.

What cannot be copied is shared, and the data that can be reached through it is put back afterwards.
That is no protection for data that other processes or a file would see meanwhile, so it is refused.
"""

from __future__ import annotations

import array
import contextlib
import copy
import ctypes
import gc
import io
import mmap
import pickle
import random
import sys
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from types import (
    BuiltinMethodType,
    CellType,
    CodeType,
    FunctionType,
    GeneratorType,
    MethodWrapperType,
    ModuleType,
)
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from liftgpu.errors import LiftError
from liftgpu.packing.standin import StandIn, original_of, stand_in
from liftgpu.runtime.memory.sharing import owner_of

_ALIGNMENT = 64
_ATOMS = frozenset({int, float, complex, bool, str, bytes, type(None), CodeType})
_NEVER_COPIED = (type, ModuleType, BuiltinMethodType, MethodWrapperType, property)
_MACHINERY = "liftgpu.decorated."  # which `functools.wraps` hands on
_MOST_SHARED = 1 << 20  # objects that are looked at


class Snapshot:
    """A copy of the arguments, and of the function with its defaults, cells and named globals.

    Helpers from its own module get the same copies. Arrays keep their strides and the memory that
    they share. As a context, it undoes what is done meanwhile to what had to be shared.
    """

    def __init__(self, function: FunctionType, args: Any, kwargs: Any) -> None:
        self._namespace = function.__globals__
        self._copies: dict[int, Any] = {}
        self._shared: list[Any] = []
        self.decorated: list[Any] = []  # the copies of decorated functions that it may call
        try:
            self.args, self.kwargs = self._copy((args, kwargs), function)
        except LiftError:
            raise
        except Exception as error:
            raise LiftError(
                f"The data of {function.__name__} cannot be copied: {error!r}"
            ) from error
        self.function: FunctionType = self._copies[id(function)]

    def _reach(self, pending: list[Any]) -> Iterator[Any]:
        """Yield every object that is to be copied."""
        seen = set()
        while pending:
            if type(value := pending.pop()) in _ATOMS or id(value) in seen:
                continue
            seen.add(id(value))
            _check_private(value)
            if type(value) is GeneratorType:
                raise LiftError(f"{value!r} cannot be copied, and would be used up. Pass a list.")
            is_machinery = not callable(value) and type(value).__module__.startswith(_MACHINERY)
            if stand_in(value) and not is_machinery and self._is_own(original_of(value)):
                pending.append(original_of(value))
            elif self._is_own(value):
                pending += _parts(value, named=True)
            elif type(value) is np.memmap:  # whose twin has no mapping
                pass
            elif _is_namespace(value) or is_machinery:
                self._copies[id(value)] = value
                continue
            elif not _can_copy(value):
                self._shared.append(value)
                self._copies[id(value)] = value
                continue
            elif not hasattr(type(value), "__deepcopy__"):
                pending += gc.get_referents(value)
            yield value

    def _is_own(self, value: Any) -> bool:
        return type(value) is FunctionType and value.__globals__ is self._namespace

    def _copy(self, data: Any, function: FunctionType) -> Any:
        reached = list(self._reach([data, function]))
        copies, namespace = self._copies, dict(self._namespace)
        copies |= _twins([x for x in reached if type(x) in (np.ndarray, np.memmap)])
        functions = [x for x in reached if type(x) is FunctionType and not stand_in(x)]
        cells = {id(cell): CellType() for x in functions for cell in x.__closure__ or ()}
        for x in functions:
            closure = tuple(cells[id(cell)] for cell in x.__closure__ or ())
            copies[id(x)] = FunctionType(x.__code__, namespace, x.__name__, None, closure)
        for value in (x for x in reached if id(x) not in copies):
            if found := stand_in(value):
                copies[id(value)] = found._for(copies[id(found._original)])
                self.decorated.append(copies[id(value)])
            elif hasattr(type(value), "__deepcopy__"):
                copies[id(value)] = copy.deepcopy(value)
        held = {id(c): gc.get_referents(c) for x in functions for c in x.__closure__ or ()}
        states = [(x.__defaults__, x.__kwdefaults__, vars(x), _globals(x)) for x in functions]
        data, held, states = _copied((data, held, states), copies)
        for twin, state in zip((copies[id(x)] for x in functions), states, strict=True):
            twin.__defaults__, twin.__kwdefaults__, twin.__dict__, named = state
            namespace.update(named)
        for value in reached:
            if found := stand_in(value):
                twin, original = copies[id(value)], copies[id(found._original)]
                twin.__defaults__, twin.__kwdefaults__ = (
                    original.__defaults__,
                    original.__kwdefaults__,
                )
        for key, contents in held.items():
            if contents:
                cells[key].cell_contents = contents[0]
        return data

    def __enter__(self) -> Snapshot:
        self._undoing = contextlib.ExitStack()
        self._undoing.callback(random.setstate, random.getstate())
        if "numpy.random" in sys.modules:
            self._undoing.callback(np.random.set_state, np.random.get_state(legacy=False))
        for value in self._behind_shared():
            _check_private(value)
            if restore := _restorer(value):
                self._undoing.callback(restore)
        return self

    def __exit__(self, *_: object) -> None:
        self._undoing.close()

    def _behind_shared(self) -> Iterator[Any]:
        """Yield what lies behind shared objects, but not in other modules or their classes."""
        pending, seen = list(self._shared), {id(self._namespace)}
        while pending and len(seen) < _MOST_SHARED:
            if type(value := pending.pop()) in _ATOMS or id(value) in seen:
                continue
            seen.add(id(value))
            if stand_in(value):
                pending.append(original_of(value))
            elif type(value) is FunctionType:
                pending += _parts(value, named=self._is_own(value))
            elif isinstance(value, type):
                own = value.__module__ == self._namespace.get("__name__", "builtins")
                pending += [*vars(value).values(), *value.__bases__] if own else ()
            elif isinstance(value, memoryview | np.flatiter):
                pending.append(value.obj if isinstance(value, memoryview) else value.base)
            elif not isinstance(value, ModuleType):
                with contextlib.suppress(AttributeError):  # so that its attributes are in a dict
                    pending.append(object.__getattribute__(value, "__dict__"))
                if isinstance(value, np.ndarray) and value.flags.writeable:
                    pending.append(owner_of(value).base)
                pending += (x for x in gc.get_referents(value) if not _is_namespace(x))
                yield value


def _copied(value: Any, copies: dict[int, Any]) -> Any:
    """Through `pickle`, since `deepcopy` need not look a function up among the copies."""

    class Pickler(pickle.Pickler):
        def persistent_id(self, x: Any) -> int | None:
            if isinstance(x, (*_NEVER_COPIED, FunctionType, CodeType)):
                copies.setdefault(id(x), x)
            return id(x) if id(x) in copies else None

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, key: int) -> Any:
            return copies[key]

    Pickler(stream := io.BytesIO(), pickle.HIGHEST_PROTOCOL).dump(value)
    stream.seek(0)
    return Unpickler(stream).load()


def _parts(function: FunctionType, named: bool) -> list[Any]:
    values = [function.__defaults__, function.__kwdefaults__, vars(function)]
    values += gc.get_referents(*function.__closure__ or ())
    return values + [value for _, value in _globals(function)] * named


def _globals(function: FunctionType) -> list[tuple[str, Any]]:
    def names(code: CodeType) -> Iterator[str]:
        yield from code.co_names
        yield from (x for inner in code.co_consts if type(inner) is CodeType for x in names(inner))

    namespace = function.__globals__
    return [(name, namespace[name]) for name in names(function.__code__) if name in namespace]


def _is_namespace(value: Any) -> bool:
    return type(value) is dict and "__builtins__" in value


def _can_copy(value: Any) -> bool:
    if isinstance(value, (*_NEVER_COPIED, FunctionType, StandIn)):
        return False
    try:  # it may be a lock or a file, or go by its name as a cached function does
        own = hasattr(type(value), "__deepcopy__") and not callable(value)
        return own or type(value.__reduce_ex__(4)) is not str
    except Exception:
        return False


def _check_private(value: Any) -> None:
    """Refuse what would show a change to another process, or keep it in a file."""
    is_mapping = isinstance(value, mmap.mmap) and not (value.closed or memoryview(value).readonly)
    managers = sys.modules.get("multiprocessing.managers")
    if is_mapping or (managers and isinstance(value, managers.BaseProxy)):
        raise LiftError(
            "The function can reach shared memory or a mapped file, which cannot be copied. "
            "Pass a NumPy array on that memory, and not the object that holds it."
        )


def _restorer(value: Any) -> Callable[[], None] | None:
    """Return a function that restores the value.

    It writes only what has changed, since others may be using the object.
    """
    if isinstance(value, np.ndarray) and value.flags.writeable:
        return partial(_restore_array, value, np.array(value))
    if isinstance(value, ctypes.Array | ctypes.Structure) and ctypes.sizeof(value):
        return _restorer(np.frombuffer(memoryview(value), np.uint8))
    if type(value) in (list, dict, set, deque, bytearray, array.array):
        return partial(_restore_items, value, copy.copy(value))
    return None


def _restore_array(value: NDArray[Any], before: NDArray[Any]) -> None:
    if np.asarray(value).tobytes() != before.tobytes():
        np.copyto(value, before)


def _restore_items(value: Any, before: Any) -> None:
    if isinstance(value, bytearray | array.array):
        value[:] = before
    elif list(map(id, _items(value))) != list(map(id, _items(before))):
        value.clear()
        (value.update if isinstance(value, dict | set) else value.extend)(before)


def _items(container: Any) -> list[Any]:
    return [*container, *container.values()] if isinstance(container, dict) else [*container]


def _twins(arrays: list[NDArray[Any]]) -> dict[int, Any]:
    groups: list[list[NDArray[Any]]] = []
    end = 0
    for view in sorted((x for x in arrays if x.size and not x.dtype.hasobject), key=byte_bounds):
        if byte_bounds(view)[0] >= end:
            groups.append([])
        groups[-1].append(view)
        end = max(end, byte_bounds(view)[1])
    copies: dict[int, Any] = {}
    for group in groups:
        if len(group) == 1 and (only := group[0]).flags.owndata:  # and so will its twin
            copies[id(only)] = twin = only.copy("K")
            twin.flags.writeable = only.flags.writeable
            continue
        start = byte_bounds(group[0])[0] // _ALIGNMENT * _ALIGNMENT
        memory = np.empty(max(byte_bounds(x)[1] for x in group) - start, np.uint8)
        for view in group:
            twin = np.ndarray(
                view.shape, view.dtype, memory, view.ctypes.data - start, view.strides
            )
            twin[...] = view
            twin.flags.writeable = view.flags.writeable
            copies[id(view)] = twin.view(type(view))
    return copies
