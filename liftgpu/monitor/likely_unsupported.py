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
    MethodType,
    ModuleType,
    SimpleNamespace,
    WrapperDescriptorType,
)
from typing import Any

from liftgpu.errors import listed
from liftgpu.monitor.outline import LOADS, names_in
from liftgpu.packing.large_arrays import has_large_arrays
from liftgpu.packing.standin import original_of

_MADE = {
    **dict.fromkeys(("BUILD_MAP", "BUILD_CONST_KEY_MAP", "MAP_ADD"), "a new dict"),
    **dict.fromkeys(("BUILD_SET", "SET_ADD"), "a set"),
    **dict.fromkeys(("FORMAT_VALUE", "FORMAT_SIMPLE", "FORMAT_WITH_SPEC"), "an f-string"),
    "IMPORT_NAME": "`import`",
    "BEFORE_WITH": "`with`",
    "LOAD_SPECIAL": "`with`",
    "YIELD_VALUE": "`yield`",
}
_READS = (*LOADS, "STORE_FAST_LOAD")
_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD")
_BUILTINS = "print str repr format dict set frozenset open input hash bin hex iter next"
_LIST_METHODS = {"insert", "remove", "clear"}
_SUPPORTED = {"builtins", "array", "cmath", "itertools", "math", "operator", "_operator", "liftgpu"}
_UNSUPPORTED = (
    *("numpy.random", "numpy.fft", "numpy.polynomial"),
    *("pandas", "scipy", "numba", "sklearn", "sympy", "mpmath", "matplotlib", "PIL", "cv2"),
)
# Those that kernels have, apart from ufuncs and classes. A test compares it with the compiler's.
NUMPY_FUNCTIONS = """
    all amax amin angle any arange argmax argmin argsort array array_split asanyarray asarray
    ascontiguousarray atleast_1d atleast_2d atleast_3d broadcast_to clip column_stack concatenate
    copy copyto count_nonzero cross cumsum diag diagonal diff dot einsum empty empty_like
    expand_dims eye fill_diagonal flip fliplr flipud full full_like gradient hsplit hstack identity
    imag iscomplexobj isrealobj isscalar ix_ linspace matrix_transpose max mean median meshgrid min
    moveaxis ndim norm ones ones_like outer pad prod ptp putmask ravel real repeat reshape
    result_type roll rot90 round select shape size sort split squeeze stack std sum swapaxes take
    tile trace transpose tril triu var vsplit vstack where zeros zeros_like
"""
_SEQUENCES = (list, range, str, bytes, bytearray)
_LABEL = 64  # characters, beyond which a string is taken to be text to work on
_DISPATCHER = "_ArrayFunctionDispatcher"  # the class of most of NumPy's functions
_DEEPEST, _MOST_NAMED = 3, 5
_UNKNOWN = object()


class _OfNumpy(str):
    """The name of a function that kernels lack, but that an array program may call."""


def reads_large_array(opcodes: Sequence[dis.Instruction], names: Mapping[str, Any]) -> bool:
    read = (names.get(y) for x in opcodes if x.opname.startswith(_READS) for y in names_in(x))
    return has_large_arrays(read)


def likely_unsupported(opcodes: Sequence[dis.Instruction], names: Mapping[str, Any]) -> str:
    """Return a sentence that lists what kernels are unlikely to support, or else nothing."""
    found = list(dict.fromkeys(_blockers(opcodes, names, ())))
    if reads_large_array(opcodes, names):  # so it may be an array program
        found = [x for x in found if not isinstance(x, _OfNumpy)]
    if len(found) > _MOST_NAMED:
        found[_MOST_NAMED - 1 :] = [f"{len(found) - _MOST_NAMED + 1} more things"]
    return f"It uses {listed(found)}, which a kernel is unlikely to support." if found else ""


def _blockers(
    opcodes: Sequence[dis.Instruction], names: Mapping[str, Any], callers: tuple[CodeType, ...]
) -> Iterator[str]:
    opcodes = _usual(opcodes)
    for k, opcode in enumerate(opcodes):
        if opcode.opname in _MADE:
            yield _MADE[opcode.opname]
        elif opcode.opname.startswith(_READS):
            *others, last = names_in(opcode)[opcode.opname.startswith("STORE") :]
            for name, rest in [*((x, ()) for x in others), (last, opcodes[k + 1 : k + 5])]:
                yield from _along(name, names.get(name, _UNKNOWN), rest, callers)


def _along(
    name: str, value: Any, rest: Sequence[dis.Instruction], callers: tuple[CodeType, ...]
) -> Iterator[str]:
    """Follow a variable through the attributes that the `rest` of the opcodes take of it."""
    holder = _UNKNOWN
    while rest and rest[0].opname in _ATTRIBUTES and not _is_foreign_object(value, rest):
        name, holder, attribute = f"{name}.{rest[0].argval}", value, rest[0].argval
        if type(holder) is list and attribute in _LIST_METHODS:
            yield f"`{name}`"
        value, rest = _attribute(holder, attribute), rest[1:]
    value = original_of(value.__func__ if type(value) is MethodType else value)
    if _is_foreign_object(value, rest):
        yield f"the {type(value).__name__} `{name}`"
    elif _is_foreign_function(value, holder):
        is_pure = type(value).__name__ == _DISPATCHER
        yield _OfNumpy(f"`{name}`") if is_pure else f"`{name}`"
    elif type(value) is FunctionType and value.__code__ in callers:
        yield f"the recursion in `{name}`"
    elif type(value) is FunctionType and len(callers) < _DEEPEST:
        code = value.__code__
        own = dict.fromkeys(code.co_varnames, _UNKNOWN)
        if code.co_argcount and type(holder) is not ModuleType:
            own[code.co_varnames[0]] = holder
        names = ChainMap(own, cells_of(value), value.__globals__, vars(builtins))
        if not _package(value.__module__).startswith(("numpy", "liftgpu")):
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


def _is_foreign_object(value: Any, rest: Sequence[dis.Instruction]) -> bool:
    kind, following = type(value), rest[0] if rest else None
    if kind is dict:  # which may be read by constant keys, or passed to a helper that does so
        is_keyed = any(x.opname in ("BINARY_SUBSCR", "STORE_SUBSCR", "CONTAINS_OP") for x in rest)
        is_by_constant = following and following.opname == "LOAD_CONST"
        is_called = following and following.opname in _ATTRIBUTES
        return bool(is_called or len(value) > _LABEL or (is_keyed and not is_by_constant))
    if kind is int:
        return bool(value.bit_length() > 64)
    if issubclass(kind, type | tuple) or kind is SimpleNamespace:
        return False
    return (
        issubclass(kind, dict | set | frozenset)
        or _is_library(_module_of(kind))
        or _is_opaque(kind)
    )


def _module_of(kind: type) -> str:
    return str(type.__getattribute__(kind, "__module__"))


def _is_opaque(kind: type) -> bool:
    """Whether it is a container that is written in C, and not one of Python's or NumPy's own."""
    method = inspect.getattr_static(kind, "__getitem__", None)
    is_known = kind in _SEQUENCES or _package(_module_of(kind)) in (
        "array",
        "numpy",
        "cupy",
        "torch",
    )
    return type(method) is WrapperDescriptorType and not is_known


def _is_foreign_function(value: Any, holder: Any) -> bool:
    kind = type(value)
    if _is_numpy_function(value, holder):
        return value.__name__ not in NUMPY_FUNCTIONS.split()
    if kind is BuiltinFunctionType and type(value.__self__) is not ModuleType:
        return value.__self__ is not None and _is_foreign_object(value.__self__, ())
    if kind in (BuiltinFunctionType, FunctionType) or issubclass(kind, type):
        if value.__module__ == "builtins":
            return value.__name__ in _BUILTINS.split()
        return _is_library(value.__module__)
    if kind.__name__ == "ufunc":  # but not NumPy's
        return not hasattr(sys.modules.get("numpy"), value.__name__)
    return type(holder) is ModuleType and callable(value) and _is_library(holder.__name__)


def _is_numpy_function(value: Any, holder: Any) -> bool:
    kind = type(value)
    if kind.__name__ == _DISPATCHER:
        return True
    is_numpys = type(holder) is ModuleType and _package(vars(holder).get("__name__")) == "numpy"
    return is_numpys and kind in (BuiltinFunctionType, FunctionType)


def _package(module: object) -> str:
    return str(module).partition(".")[0]


def _is_library(module: object) -> bool:
    """Whether it is a library that kernels know nothing of."""
    is_standard = _package(module) in sys.stdlib_module_names and module != "__main__"
    return (is_standard and _package(module) not in _SUPPORTED) or str(module).startswith(
        _UNSUPPORTED
    )


@lru_cache(maxsize=256)
def _listing(code: CodeType) -> list[dis.Instruction]:
    return list(dis.get_instructions(code))


def _usual(opcodes: Sequence[dis.Instruction]) -> list[dis.Instruction]:
    """Leave out the lines that raise, whose messages are often formatted."""
    lines = [x.positions and x.positions.lineno for x in opcodes]
    raising = {line for x, line in zip(opcodes, lines, strict=True) if x.opname == "RAISE_VARARGS"}
    return [x for x, line in zip(opcodes, lines, strict=True) if line not in raising]
