"""Calls to functions under `njit` or `jit`, and `prange`.

Such a function is inlined from its Python code, but only for arguments that Numba has already
compiled it for, and only while its globals are what they were then.
"""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from types import BuiltinFunctionType, FunctionType, ModuleType, NoneType
from typing import Any

import numba
import numpy as np
from numba.core.registry import CPUDispatcher

from liftgpu.errors import Declined, Unsupported
from liftgpu.ir.types import NUMBERS
from liftgpu.specialise.core import abstract, protocol
from liftgpu.specialise.core.abstract import AbstractValue, Given, Helper, Number, Pick, View
from liftgpu.specialise.core.guards import ClassGuard
from liftgpu.specialise.core.registry import guard_for, lowering
from liftgpu.specialise.core.scalars import Raises
from liftgpu.specialise.core.signature import read_cell, read_global
from liftgpu.specialise.core.specialiser import NONE, Specialiser, static
from liftgpu.specialise.library.jitted import functions
from liftgpu.specialise.library.jitted.overloads import (
    ArrayType,
    NumbaType,
    Omitted,
    Overload,
    read_overload,
)
from liftgpu.specialise.library.jitted.semantics import NumbaSemantics
from liftgpu.specialise.library.ndarrays import arrays

_NOT_PLAIN = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS | inspect.CO_GENERATOR
_ADDRESS = re.compile(r" at 0x[0-9a-f]+")
# Those whose text tells one from another.
_SHOWN = (bool, int, float, complex, np.int64, np.float64, NoneType, ModuleType, type, np.ufunc)
_CALLABLES = (CPUDispatcher, BuiltinFunctionType, FunctionType, type(np.sum))

Keywords = Mapping[str, AbstractValue]


@lowering(numba.prange)
def _prange(ctx: Specialiser, /, *bounds: AbstractValue) -> AbstractValue:
    return ctx.apply(range, *bounds)


@guard_for(CPUDispatcher)
def _guard(_: object, dispatcher: Any) -> ClassGuard:
    return ClassGuard(CPUDispatcher)


@protocol.call.register(CPUDispatcher)
def _from_python(
    ctx: Specialiser, callee: AbstractValue, given: Sequence[AbstractValue], keywords: Keywords
) -> AbstractValue:
    def settled(values: Sequence[AbstractValue]) -> list[AbstractValue]:
        named = dict(zip(keywords, values[len(given) :], strict=True))
        return [_boxed(ctx, _inline(ctx, callee, values[: len(given)], named))]

    return ctx.split([*given, *keywords.values()], settled)[0]


def _read_function(dispatcher: Any, _: None) -> Any:
    return dispatcher.py_func


def _inline(
    ctx: Specialiser,
    callee: AbstractValue,
    given: Sequence[AbstractValue],
    keywords: Keywords,
    caller: NumbaSemantics | None = None,
) -> AbstractValue:
    """The result has the class that it has within Numba's code."""
    if not (isinstance(callee.shape, Given) and callee.shape.kind is CPUDispatcher):
        raise Unsupported(f"a call to {callee.shape.describe()} under Numba")
    source = callee.shape.source
    helper = ctx.inputs.get(_read_function, source, None, ctx.inputs.names[source]).shape
    if not isinstance(helper, Helper) or helper.code.co_flags & _NOT_PLAIN:
        raise Unsupported("a generator or a function with `*` under Numba")
    names = helper.code.co_varnames[: helper.code.co_argcount + helper.code.co_kwonlyargcount]
    if len(given) > len(names) or not set(keywords) <= set(names[len(given) :]):
        raise Raises

    def with_types(arguments: Mapping[str, AbstractValue]) -> list[AbstractValue]:
        if varying := next((k for k, x in arguments.items() if _types_vary(ctx, x)), None):
            cases = abstract.cases(arguments[varying])
            return list(ctx.paths.switch(cases, lambda x: with_types({**arguments, varying: x})))
        types = tuple(_type_of(ctx, arguments[x]) if x in arguments else Omitted for x in names)
        overload = _overload(ctx, source, helper, types)
        passed = dict(arguments)
        for k, name in enumerate(names if overload.layouts else ()):
            passed |= _as_declared(ctx, name, arguments.get(name), overload, k)
        promotes_ints = overload.promotes_ints or bool(caller and caller.promotes_ints)
        semantics = NumbaSemantics(_frozen(ctx, helper, overload), promotes_ints, _inline)
        function = AbstractValue(replace(helper, semantics=semantics))
        positional = [passed.pop(name) for name in names[: len(given)]]
        return [_converted(ctx, ctx.call(function, *positional, **passed), overload.result)]

    return with_types({**dict(zip(names, given, strict=False)), **keywords})[0]


def _overload(ctx: Specialiser, source: int, helper: Helper, types: NumbaType) -> Overload:
    name, found = helper.code.co_name, static(ctx.inputs.get(read_overload, source, types, ""))
    if found is None:
        raise Declined(f"Numba has not compiled `{name}` for these arguments yet.", passing=True)
    if obstacle := found if isinstance(found, str) else found.obstacle:
        raise Unsupported(f"`{name}`, which Numba compiles with {obstacle}")
    assert isinstance(found, Overload)
    return found


# Globals


def _variable(function: FunctionType, name: str) -> Any:
    read = read_cell if name in function.__code__.co_freevars else read_global
    return read(function, name)


def _read_text(function: FunctionType, name: str) -> str:
    """Show a global or a cell as Numba's listing would, if that says all about it."""
    value = _variable(function, name)
    parts = value if type(value) is tuple else [value]
    is_shown = all(type(x) in _SHOWN for x in parts) or type(value) in _CALLABLES
    return str(value) if is_shown else ""


def _read_file(function: FunctionType, name: str) -> str:
    """Return the file of another function under Numba, or else the function's own."""
    value = _variable(function, name)
    return str((value.py_func if type(value) is CPUDispatcher else function).__code__.co_filename)


def _frozen(ctx: Specialiser, helper: Helper, overload: Overload) -> frozenset[str]:
    """Find the globals that are as Numba has frozen them. All cells have to be.

    A listing from the disk has another process's addresses. It is current for its own file only.
    """
    code, same = helper.code, set[str]()

    def ask(read: Callable[[FunctionType, str], str], name: str) -> Any:
        return static(ctx.inputs.get(read, helper.source, name, name))

    for name, then in sorted(overload.frozen):
        now = ask(_read_text, name)
        if overload.is_from_disk and ask(_read_file, name) == code.co_filename:
            now, then = _ADDRESS.sub("", now), _ADDRESS.sub("", then)
        if now == then:
            same.add(name)
    if stale := sorted(set(code.co_freevars) - same):
        raise Unsupported(f"`{stale[0]}` in `{code.co_name}`, of which Numba has its own copy")
    return frozenset(same)


# Arguments and results


def _read_layout(array: Any, _: None) -> str:
    """Return "C" or "A", or nothing for an array that Numba does not take."""
    if not (array.dtype.isnative and array.flags.aligned):
        return ""
    return "C" if array.flags.c_contiguous else "A"


def _layout(ctx: Specialiser, value: AbstractValue) -> str:
    """Return "C" if the array is sure to be contiguous, and else "A"."""
    view = value.shape
    if not isinstance(view, View) or view.array not in ctx.inputs.sources:
        return "A"
    whole = static(ctx.inputs.get(_read_layout, ctx.inputs.sources[view.array], None, ""))
    if not whole:
        raise Unsupported(f"{view.describe()}, which is byte-swapped or unaligned, under Numba")
    fixed = len(view.picks) - len(view.axes)
    is_block = view.axes == tuple(range(fixed, len(view.picks))) and Pick.STRIDED not in view.picks
    is_block &= all(pick is Pick.WHOLE for pick in view.picks[fixed + 1 :])
    return whole if is_block and view.array not in ctx.inputs.stacks else "A"


def _type_of(ctx: Specialiser, value: AbstractValue) -> NumbaType:
    types = set[NumbaType]()
    for _, case in abstract.cases(value):
        if isinstance(case.shape, Number):
            types.add(NUMBERS[case.shape.kind].dtype.type)
        elif arrays.is_array(case) and _layout(ctx, case):
            kind = NUMBERS[arrays.kind_of(ctx, case)].dtype.type
            types.add(ArrayType(kind, len(arrays.extents(case))))
        elif isinstance(case.shape, abstract.Tuple) and case.shape.kind is tuple:
            types.add(tuple(_type_of(ctx, x) for x in abstract.parts(case)))
        elif case == NONE:
            types.add(NoneType)
        else:
            raise Unsupported(f"{case.shape.describe()} as an argument under Numba")
    if len(types) > 1:
        raise Unsupported("a tuple whose types vary as an argument under Numba")
    return types.pop()


def _types_vary(ctx: Specialiser, value: AbstractValue) -> bool:
    return len({_type_of(ctx, case) for _, case in abstract.cases(value)}) > 1


def _as_declared(
    ctx: Specialiser, name: str, value: AbstractValue | None, overload: Overload, position: int
) -> dict[str, AbstractValue]:
    """Check an argument against an explicit signature. Return it by name, if that converts it."""
    assert overload.layouts
    declared, given = overload.parameters[position], _type_of(ctx, value) if value else Omitted
    if value and declared in NUMBERS and given in NUMBERS:
        return {name: functions.converted(ctx, value, declared)}
    items = declared if type(declared) is tuple else ()  # of which no layout is known
    fits = given == declared and all(x in NUMBERS for x in items)
    if fits and value and isinstance(declared, ArrayType):
        is_writable = getattr(value.shape, "array", None) not in ctx.inputs.read_only
        fits = is_writable and overload.layouts[position] in ("A", _layout(ctx, value))
    if not fits:
        raise Unsupported(f"an argument `{name}` that may not fit its signature under Numba")
    return {}


def _converted(ctx: Specialiser, result: AbstractValue, target: NumbaType) -> AbstractValue:
    """Convert a result to the one type that Numba has for all of them."""

    def convert(values: Sequence[AbstractValue]) -> list[AbstractValue]:
        (value,) = values
        if target in NUMBERS and abstract.is_number(value.shape):
            return [functions.converted(ctx, value, target)]
        if isinstance(value.shape, abstract.Tuple) and type(target) is tuple:
            pairs = zip(abstract.parts(value), target, strict=True)
            return [abstract.pack([_converted(ctx, x, each) for x, each in pairs])]
        if value == NONE or (arrays.is_array(value) and _type_of(ctx, value) == target):
            return [value]
        raise Unsupported(f"{value.shape.describe()} as a result under Numba")

    return ctx.split([result], convert)[0]


def _boxed(ctx: Specialiser, result: AbstractValue) -> AbstractValue:
    """Numba gives Python's own numbers to Python."""

    def box(values: Sequence[AbstractValue]) -> list[AbstractValue]:
        (value,) = values
        if isinstance(value.shape, abstract.Tuple):
            return [abstract.pack([_boxed(ctx, x) for x in abstract.parts(value)])]
        return [functions.as_plain(ctx, value) if abstract.is_number(value.shape) else value]

    return ctx.split([result], box)[0]
