"""A guess, made without the compiler, that it would decline a loop. It only ever delays a loop."""

from __future__ import annotations

import dis
import io
import sys
from collections import ChainMap, deque
from collections.abc import Iterable, Mapping
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from liftgpu.monitor.outline import names_in

_OPCODES = ("BUILD_MAP", "BUILD_CONST_KEY", "BUILD_SET", "MAP_ADD", "SET_ADD", "FORMAT_", "IMPORT_")
_LOADS = ("LOAD_FAST", "LOAD_DEREF", "LOAD_GLOBAL", "LOAD_NAME", "STORE_FAST_LOAD")
_CLASSES = {dict, set, frozenset, deque, io.IOBase.__base__}
_BUILTINS = (print, str, repr, format, dict, set, sorted, open, input, chr, ord, hash)
_NUMERIC = {"builtins", "cmath", "itertools", "math", "operator", "_operator", "__main__"}
_DEEPEST = 3


def is_likely_unsupported(
    opcodes: Iterable[dis.Instruction], names: Mapping[str, Any], callers: tuple[CodeType, ...] = ()
) -> bool:
    """Whether they use text, dicts, sets, files, recursion or most of the standard library."""
    for opcode in opcodes:
        if opcode.opname.startswith(_OPCODES):
            return True
        read = names_in(opcode) if opcode.opname.startswith(_LOADS) else ()
        if any(_is_foreign(names.get(name), callers) for name in read):
            return True
    return False


def _is_foreign(value: Any, callers: tuple[CodeType, ...]) -> bool:
    """Whether a kernel is unlikely to support the value. None of its own code runs."""
    kind = type(value)
    if not _CLASSES.isdisjoint(kind.__mro__):
        return True
    if kind is ModuleType:
        return _is_library(vars(value).get("__name__"))
    if kind is MethodType:
        return _is_foreign(value.__func__, callers)
    if kind is BuiltinFunctionType and type(value.__self__) is not ModuleType:
        return _is_library(type(value.__self__).__module__) or _is_foreign(value.__self__, callers)
    if kind in (BuiltinFunctionType, FunctionType) and _is_library(value.__module__):
        return True
    if kind is FunctionType and len(callers) < _DEEPEST:
        code = value.__code__
        outer = ChainMap(dict.fromkeys(code.co_varnames), value.__globals__, value.__builtins__)
        return code in callers or is_likely_unsupported(_usual(code), outer, (*callers, code))
    return any(value is x for x in _BUILTINS)


def _usual(code: CodeType) -> Iterable[dis.Instruction]:
    """Less the lines that raise, whose messages are often formatted."""
    opcodes = list(dis.get_instructions(code))
    lines = [x.positions and x.positions.lineno for x in opcodes]
    raising = {line for x, line in zip(opcodes, lines, strict=True) if x.opname == "RAISE_VARARGS"}
    return (x for x, line in zip(opcodes, lines, strict=True) if line not in raising)


def _is_library(module: object) -> bool:
    name = str(module).partition(".")[0]
    return name in sys.stdlib_module_names and name not in _NUMERIC
