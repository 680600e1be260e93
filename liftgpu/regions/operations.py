"""What the code between a region's kernels may do. Anything else is a side exit.

Only objects of exact built-in classes are touched, so none of the user's code can run. Whatever
raises is a side exit too, and CPython then raises it.
"""

from __future__ import annotations

import functools
import operator
import weakref
from collections.abc import Callable, Mapping
from types import (
    BuiltinMethodType,
    CodeType,
    FunctionType,
    GetSetDescriptorType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

import numpy as np

from liftgpu.compiler.pipeline import lifted_helper
from liftgpu.errors import Declined
from liftgpu.ir.core import LOOPS
from liftgpu.ir.operators import OPERATORS
from liftgpu.ir.types import NUMBERS, UNBOUND
from liftgpu.packing.columns import By, Slot, content
from liftgpu.regions.arrays import CREATORS, Arrays
from liftgpu.regions.program import HelperProgram, Loops, SideExit
from liftgpu.regions.spans import MAKERS, Spans
from liftgpu.specialise.calls import NOT_PLAIN
from liftgpu.specialise.core.functions import is_known
from liftgpu.specialise.core.signature import Frame, global_namespaces, read_attribute, read_global
from liftgpu.workgroups import groups, items

_PLAIN = frozenset({*NUMBERS, str, type(None), range})
_DESCRIPTIONS = frozenset({"shape", "size", "ndim", "dtype"})
_METHODS = frozenset({"copy", "fill"})
_SUBSCRIPTS = frozenset({int, slice, type(...), *(t for t in NUMBERS if issubclass(t, np.integer))})
_ERRORS = (ArithmeticError, LookupError, MemoryError, TypeError, ValueError, Warning)
_MOST_CALLS = 16  # within one another


def _is_plain(value: Any) -> bool:
    return type(value) in _PLAIN or (type(value) is tuple and all(map(_is_plain, value)))


def _pure(function: Callable[..., Any], *operands: Any) -> Any:
    if _PLAIN.issuperset(map(type, operands)) or all(map(_is_plain, operands)):
        try:
            return function(*operands)
        except _ERRORS:
            pass
    raise SideExit


def _tried(function: Callable[..., Any], *operands: Any, **keywords: Any) -> Any:
    try:
        return function(*operands, **keywords)
    except _ERRORS:
        raise SideExit from None


def _bound(value: Any) -> Any:
    if value is UNBOUND:
        raise SideExit
    return value


def _is_plain_attribute(kind: type, name: str) -> bool:
    """Whether an instance's own dictionary is all that decides it."""
    classes = [vars(base) for base in kind.__mro__[:-1]]
    if kind is SimpleNamespace:
        return not name.startswith("__")
    hooked = any(name in found or "__getattribute__" in found for found in classes)
    stored = any(type(found.get("__dict__")) is GetSetDescriptorType for found in classes[-1:])
    return type(kind) is type and stored and not hooked and not name.startswith("__")


def _unpack(count: int, items: Any) -> Any:
    if type(items) is not tuple or len(items) != count:
        raise SideExit
    return items


def _refuse(*_: Any) -> Any:
    raise SideExit


def _operator(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda _, *operands: _pure(function, *operands)


_STATELESS: dict[str, Callable[..., Any]] = {
    **{f"py.{name}": _operator(function) for name, function in OPERATORS.items()},
    "py.truth": _operator(bool),
    "py.not": _operator(operator.not_),
    "py.in": _operator(lambda item, items: item in items),
    "py.slice": _operator(slice),
    "py.is": lambda _, a, b: a is b,
    "py.tuple": lambda _, *items: items,
    "py.unpack": _unpack,
}


class Operations:
    """Python's operations, for a region's code or for the last of the `helpers` that it calls."""

    def __init__(
        self, loops: Loops, arrays: Arrays, frame: Frame, helpers: tuple[FunctionType, ...] = ()
    ) -> None:
        self.spans = Spans()
        self.span = self.spans.of
        self._loops = loops
        self._arrays = arrays
        self._frame = frame
        self._helpers = helpers
        self._owner = helpers[-1] if helpers else frame  # of the globals
        self._current_globals: set[str] = set()  # which no kernel is then admitted to change
        self.offload, self.tick = loops.offload, loops.tick
        # A cycle would keep the region's arrays until the next full collection.
        this = weakref.proxy(self)
        self.operations: Mapping[str, Callable[..., Any]] = _STATELESS | {
            "py.global": functools.partial(Operations._global, this),
            "py.attribute": functools.partial(Operations._attribute, this),
            "py.getitem": functools.partial(Operations._get_item, this),
            "py.setitem": functools.partial(Operations._set_item, this),
            "py.call": functools.partial(Operations._call, this),
        }

    def _global(self, name: str) -> Any:
        if name not in self._current_globals:
            for namespace in global_namespaces(self._owner):
                self._check_current(namespace, name)
            self._current_globals.add(name)
        return _bound(read_global(self._owner, name))

    def _check_current(self, namespace: dict[str, Any], name: str) -> None:
        """Leave the region if the loop has a newer value for a variable than its dict has."""
        frame = self._frame
        if name in frame.changing and namespace is frame.globals:
            raise SideExit
        if frame.column_store and frame.column_store.is_variable_stale(namespace, name):
            raise SideExit

    def _attribute(self, name: str, value: Any) -> Any:
        if type(value) is np.ndarray and name in _DESCRIPTIONS:
            return getattr(value, name)
        if type(value) is ModuleType:
            self._check_current(vars(value), name)
            return _bound(read_attribute(value, name))
        if (array := self._arrays.view(value)) is not None:
            if name in _DESCRIPTIONS or (name in _METHODS and array is value):
                return getattr(array, name)
        elif type(value) in NUMBERS and name in ("real", "imag"):
            return getattr(value, name)
        elif _is_plain_attribute(type(value), name):
            return self._content(value, Slot(By.ATTRIBUTE, name))
        raise SideExit

    def _content(self, holder: Any, slot: Slot) -> Any:
        """Read a slot of an object, unless a kernel has a packed copy that it changes."""
        if self._frame.column_store and self._frame.column_store.is_stale(holder, slot):
            raise SideExit
        return _bound(content(holder, slot))

    def _get_item(self, _: None, value: Any, subscript: Any) -> Any:
        if type(value) is list and type(subscript) is int:
            return self._content(value, Slot(By.INDEX, subscript))
        if type(value) in (tuple, range) and type(subscript) is int:
            return value[subscript] if -len(value) <= subscript < len(value) else _refuse()
        if type(value) is dict and type(subscript) is str and all(type(k) is str for k in value):
            return self._content(value, Slot(By.KEY, subscript))
        view, is_element = self._select(value, subscript)
        if not is_element and self._arrays.view(value) is not value:
            raise SideExit  # a view of a managed array is one too
        return self._arrays.read(view) if is_element else view

    def _set_item(self, _: int, item: Any, value: Any, subscript: Any) -> None:
        self._assign(self._select(value, subscript)[0], item)

    def _assign(self, target: Any, item: Any) -> None:
        if type(item) in NUMBERS:
            _tried(operator.setitem, element := np.empty(1, target.dtype), 0, item)
            self._arrays.fill(target, element[0])
        elif (source := self._arrays.view(item)) is not None:
            alike = source.shape == target.shape
            self._arrays.assign(
                target, source if alike else _tried(np.broadcast_to, source, target.shape)
            )
        else:
            raise SideExit

    def _select(self, value: Any, subscript: Any) -> tuple[Any, bool]:
        """A view of what the subscript picks, and whether NumPy would give a number for it."""
        parts = subscript if type(subscript) is tuple else (subscript,)
        if (array := self._arrays.view(value)) is None or not _SUBSCRIPTS.issuperset(
            map(type, parts)
        ):
            raise SideExit
        whole = any(part is ... for part in parts)
        view = _tried(operator.getitem, array, parts if whole else (*parts, ...))
        return view, not (whole or view.ndim)

    def _call(self, keywords: tuple[str, ...], callee: Any, *arguments: Any) -> Any:
        if any(callee is x for x in (range, groups, items)) and not keywords:
            return _pure(range, *arguments)
        kind = type(callee)
        if callee is len and len(arguments) == 1 and not keywords and not _is_plain(arguments[0]):
            sized = arguments[0] if type(arguments[0]) is list else self._arrays.view(arguments[0])
            return _tried(len, sized)
        if (
            kind is BuiltinMethodType
            and type(array := callee.__self__) is np.ndarray
            and not keywords
        ):
            if callee.__name__ == "copy" and not arguments:
                return self._call(("order",), np.copy, array, "C")
            if callee.__name__ == "fill" and len(arguments) == 1 and type(arguments[0]) in NUMBERS:
                return self._assign(array, arguments[0])
        elif callee is np.copyto and len(arguments) == 2 and not keywords:
            if all(type(x) is np.ndarray and x.dtype.type in NUMBERS for x in arguments):
                return self._assign(*arguments)
        elif id(callee) in MAKERS and not self._helpers:
            count = len(arguments) - len(keywords)
            named = dict(zip(keywords, arguments[count:], strict=True))
            return self.spans.make(callee, *arguments[:count], **named)
        elif id(callee) in CREATORS:
            return self._create(callee, keywords, arguments)
        elif is_known(callee) and not keywords:
            return _pure(callee, *arguments)
        elif kind is FunctionType and not keywords:
            return self._helper(callee, arguments)
        raise SideExit

    def _create(self, callee: Any, keywords: tuple[str, ...], arguments: tuple[Any, ...]) -> Any:
        creator, count = CREATORS[id(callee)], len(arguments) - len(keywords)
        given = dict(zip((*creator.parameters[:count], *keywords), arguments, strict=False))
        if len(given) != len(arguments) or not set(creator.parameters).issuperset(given):
            raise SideExit
        first, dtype = given.pop(creator.parameters[0], None), given.get("dtype")
        if not (type(first) is np.ndarray if creator.like else _is_plain(first)):
            raise SideExit
        if not (dtype is None or isinstance(dtype, np.dtype) or any(dtype is x for x in NUMBERS)):
            raise SideExit
        if not _is_plain(given.get("order")):
            raise SideExit
        array = self._arrays.fresh(
            _tried(np.empty_like if creator.like else np.empty, first, **given)
        )
        if creator.content is not None:
            self._assign(array, first if creator.content is ... else creator.content)
        return array

    def _helper(self, function: FunctionType, arguments: tuple[Any, ...]) -> Any:
        code = function.__code__
        if (missing := code.co_argcount - len(arguments)) > 0:
            arguments += (function.__defaults__ or ())[-missing:]
        if (
            len(arguments) != code.co_argcount
            or len(self._helpers) == _MOST_CALLS
            or code.co_freevars
        ):
            raise SideExit
        if not (program := _program(code)):
            raise SideExit
        inner = Operations(self._loops, self._arrays, self._frame, (*self._helpers, function))
        return program.call(inner, dict(zip(code.co_varnames, arguments, strict=False)))


@functools.lru_cache(maxsize=256)
def _program(code: CodeType) -> HelperProgram | None:
    """A helper with a loop is left to CPython, which is quicker at it."""
    if code.co_flags & NOT_PLAIN or code.co_kwonlyargcount:
        return None
    try:
        function = lifted_helper(code)
    except Declined:
        return None
    return None if any(op.kind in LOOPS for op in function.body.walk()) else HelperProgram(function)
