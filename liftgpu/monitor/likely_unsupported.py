"""A guess, made without the compiler, at what would keep a loop out of a kernel.

It only ever delays the compiler, and gives a reason meanwhile. None of the user's code runs.
"""

from __future__ import annotations

import builtins
import dis
import inspect
import sys
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    MethodDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
    WrapperDescriptorType,
)
from typing import Any, NamedTuple

from liftgpu.errors import listed
from liftgpu.monitor.outline import LOADS, names_in
from liftgpu.monitor.supported import SUPPORTED
from liftgpu.packing.large_arrays import has_large_arrays
from liftgpu.packing.standin import original_of

_SYNTAX = {
    **dict.fromkeys(("FORMAT_VALUE", "FORMAT_SIMPLE", "FORMAT_WITH_SPEC"), "an f-string"),
    "IMPORT_NAME": "`import`",
    "BEFORE_WITH": "`with`",
    "LOAD_SPECIAL": "`with`",
}
_READS = (*LOADS, "STORE_FAST_LOAD")
_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD")
# Beside the standard library, the packages whose code no kernel inlines.
_LIBRARIES = {"numpy", "pandas", "scipy", "numba", "sklearn", "sympy", "mpmath", "matplotlib"}
_LIBRARIES |= {"PIL", "cv2"}
_ARRAY_LIBRARIES = "numpy", "cupy", "torch"
_DISPATCHER = "_ArrayFunctionDispatcher"  # the class of most of NumPy's functions
_DEEPEST, _MOST_NAMED = 3, 5
_UNKNOWN = object()


class _OfNumpy(str):
    """The name of a function that kernels lack, but that an array program may call."""


def reads_large_array(opcodes: Sequence[dis.Instruction], names: Mapping[str, Any]) -> bool:
    read = (names.get(y) for x in opcodes if x.opname.startswith(_READS) for y in names_in(x))
    return has_large_arrays(read)


def likely_unsupported(
    opcodes: Sequence[dis.Instruction], names: Mapping[str, Any], is_quick: bool = False
) -> str:
    """Return a sentence that lists what kernels are unlikely to support, or else nothing.

    Code that `is_quick` has been seen to take too little time for statements on large arrays.
    """
    found = list(dict.fromkeys(_blockers(opcodes, names, ())))
    if not is_quick and reads_large_array(opcodes, names):  # so it may be an array program
        found = [x for x in found if not isinstance(x, _OfNumpy)]
    if len(found) > _MOST_NAMED:
        found[_MOST_NAMED - 1 :] = [f"{len(found) - _MOST_NAMED + 1} more things"]
    return f"It uses {listed(found)}, which a kernel is unlikely to support." if found else ""


def _blockers(
    opcodes: Sequence[dis.Instruction], names: Mapping[str, Any], callers: tuple[CodeType, ...]
) -> Iterator[str]:
    opcodes = _usual(opcodes)
    for k, opcode in enumerate(opcodes):
        if opcode.opname in _SYNTAX:
            yield _SYNTAX[opcode.opname]
        elif opcode.opname.startswith(_READS):
            *others, last = names_in(opcode)[opcode.opname.startswith("STORE") :]
            for name, rest in [*((x, ()) for x in others), (last, opcodes[k + 1 : k + 5])]:
                yield from _along(name, names.get(name, _UNKNOWN), rest, callers)


def _along(
    name: str, value: Any, rest: Sequence[dis.Instruction], callers: tuple[CodeType, ...]
) -> Iterator[str]:
    """Follow a variable through the attributes that the `rest` of the opcodes take of it."""
    holder = _UNKNOWN
    while rest and rest[0].opname in _ATTRIBUTES and not _is_foreign_object(value):
        name, holder = f"{name}.{rest[0].argval}", value
        value, rest = _attribute(holder, rest[0].argval), rest[1:]
    if type(value) is MethodType and id(value) not in _supported().members:
        value = value.__func__
    value = original_of(value)
    if id(value) in _supported().members:
        return
    if _is_foreign_function(value, holder):
        is_pure = type(value).__name__ == _DISPATCHER
        yield _OfNumpy(f"`{name}`") if is_pure else f"`{name}`"
    elif _is_foreign_object(value):
        yield f"the {type(value).__name__} `{name}`"
    elif type(value) is FunctionType and len(callers) < _DEEPEST:
        code = value.__code__
        own = dict.fromkeys(code.co_varnames, _UNKNOWN)
        if code.co_argcount and type(holder) is not ModuleType:
            own[code.co_varnames[0]] = holder
        names = ChainMap(own, cells_of(value), value.__globals__, vars(builtins))
        if code not in callers and _package(value.__module__) != "liftgpu":
            yield from _blockers(_listing(code), names, (*callers, code))


def _attribute(holder: Any, name: str) -> Any:
    if holder is _UNKNOWN:
        return _UNKNOWN
    if type(holder) is ModuleType:
        return vars(holder).get(name, _UNKNOWN)
    is_class = issubclass(type(holder), type)
    found = inspect.getattr_static(holder if is_class else type(holder), name, _UNKNOWN)
    if is_class or found is not _UNKNOWN:
        return found
    try:  # To ask for an instance's dict would make one, and slow its attributes down for good.
        return object.__getattribute__(holder, name)
    except AttributeError:
        return _UNKNOWN


def cells_of(function: FunctionType) -> dict[str, Any]:
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            found[name] = cell.cell_contents
        except ValueError:
            found[name] = _UNKNOWN
    return found


class _Supported(NamedTuple):
    """The objects that `SUPPORTED` names, by their ids."""

    members: dict[int, Any]
    classes: dict[int, Any]


def _supported() -> _Supported:
    return _resolved(len(sys.modules))


@lru_cache(maxsize=1)
def _resolved(modules: int) -> _Supported:
    """Look up what has been imported. The number of `modules` tells when to do so again."""
    found = _Supported({}, {})
    for owner, names in SUPPORTED.items():
        module, _, kind = owner.partition(":")
        holder = sys.modules.get(module, _UNKNOWN)
        if kind:
            holder = _attribute(holder, kind)
            found.classes[id(holder)] = holder
        members = (_attribute(holder, name) for name in names.split())
        found.members.update({id(x): x for x in members})
    return found


def _is_foreign_object(value: Any) -> bool:
    kind = type(value)
    if kind is int:
        return bool(value.bit_length() > 64)
    if value is _UNKNOWN or id(kind) in _supported().classes or id(value) in _supported().members:
        return False
    if issubclass(kind, type | tuple) or kind is SimpleNamespace:
        return False
    package = _package(type.__getattribute__(kind, "__module__"))
    is_container = type(inspect.getattr_static(kind, "__getitem__", None)) is WrapperDescriptorType
    if package in _ARRAY_LIBRARIES:
        return False
    is_opaque = is_container or issubclass(kind, dict | set | frozenset)
    return is_opaque or (package != "builtins" and _is_library(package))


def _is_foreign_function(value: Any, holder: Any) -> bool:
    """Whether it is a library's, given that it is not supported."""
    kind = type(value)
    if kind is MethodDescriptorType:  # An array program may call any method of an array.
        return _package(value.__objclass__.__module__) not in _ARRAY_LIBRARIES
    if issubclass(kind, type) and issubclass(value, BaseException):
        return False
    if kind in (BuiltinFunctionType, FunctionType) or issubclass(kind, type):
        return value.__module__ is None or _is_library(value.__module__)
    is_of_a_library = type(holder) is ModuleType and _is_library(vars(holder).get("__name__"))
    return kind.__name__ in ("ufunc", _DISPATCHER) or (is_of_a_library and callable(value))


def _package(module: object) -> str:
    return str(module).partition(".")[0]


def _is_library(module: object) -> bool:
    package = _package(module)
    return package in _LIBRARIES or (package in sys.stdlib_module_names and module != "__main__")


@lru_cache(maxsize=256)
def _listing(code: CodeType) -> list[dis.Instruction]:
    return list(dis.get_instructions(code))


def _usual(opcodes: Sequence[dis.Instruction]) -> list[dis.Instruction]:
    """Leave out the lines that raise, whose messages are often formatted."""
    lines = [x.positions and x.positions.lineno for x in opcodes]
    raising = {line for x, line in zip(opcodes, lines, strict=True) if x.opname == "RAISE_VARARGS"}
    return [x for x, line in zip(opcodes, lines, strict=True) if line not in raising]
