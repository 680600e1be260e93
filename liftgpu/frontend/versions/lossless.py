"""The opcodes that a kernel leaves to CPython, decoded for a function that is lifted whole."""

from __future__ import annotations

from typing import Any

from liftgpu.frontend.instructions import Do, Instruction, apply, null
from liftgpu.frontend.versions.common import Decoder, always, unsupported

_POP, _SWAP = Instruction(Do.POP), Instruction(Do.SWAP, 2)


def _named(kind: str, operands: int, results: int) -> Decoder:
    return lambda name: [apply(kind, operands, results, getattr(name, "name", name))]


def _adding(count: int, *to_display: Instruction) -> Decoder:
    """A comprehension has its iterator on top of what it makes, and a display has nothing."""
    return lambda depth: [Instruction(Do.PRODUCE, (count, depth))] if depth > 1 else to_display


def _update(depth: int) -> list[Instruction]:
    """For `**rest` in a pattern, the keys lie between the dict and the mapping."""
    if depth == 1:
        return [apply("update", 2)]
    return [_SWAP, Instruction(Do.SWAP, 3), _SWAP, apply("update", 2), _SWAP]


def _convert(conversion: int) -> list[Instruction]:
    return [apply("convert", 1, 1, "sra"[conversion - 1])] if conversion else []


def _format(flags: int) -> list[Instruction]:
    if flags & 4:
        return [_SWAP, *_convert(flags & 3), _SWAP, apply("format", 2)]
    return [*_convert(flags & 3), apply("format", 1)]


def _super_attribute(argument: Any) -> list[Instruction]:
    """Its class and its instance are on the stack, even if the source does not give them."""
    is_method, _, name = argument
    return [apply("call", 3, 1, ()), apply("attribute", 1, 1, name), *null(is_method)]


def call_exit(depth: int) -> Decoder:
    """With the exception on top, where `__exit__` is so deep."""
    return always(Instruction(Do.COPY, depth), Instruction(Do.COPY, 2), apply("exit", 2))


COMMON: dict[str, Decoder] = {
    **dict.fromkeys(["DELETE_FAST", "DELETE_DEREF"], _named("delete", 0, 0)),
    "STORE_GLOBAL": _named("store_global", 1, 0),
    "DELETE_GLOBAL": _named("delete_global", 0, 0),
    "DELETE_ATTR": _named("delattr", 1, 0),
    "LOAD_SUPER_ATTR": _super_attribute,
    "IMPORT_NAME": _named("import", 2, 1),
    "IMPORT_FROM": lambda name: [Instruction(Do.COPY, 1), apply("import_from", 1, 1, name)],
    "LIST_APPEND": _adding(1, apply("tuple", 1), apply("extend", 2)),
    "SET_ADD": _adding(1, apply("tuple", 1), apply("include", 2)),
    "MAP_ADD": _adding(2, apply("dict", 2), apply("update", 2)),
    "DICT_UPDATE": _update,
    "DICT_MERGE": always(Instruction(Do.MERGE)),
    "CALL_FUNCTION_EX": lambda keywords: [Instruction(Do.SPREAD, 1 + keywords)],
    "FORMAT_VALUE": _format,
    "CONVERT_VALUE": _convert,
    "FORMAT_SIMPLE": always(apply("format", 1)),
    "FORMAT_WITH_SPEC": always(apply("format", 2)),
    "BUILD_STRING": lambda count: [apply("concat", count)],
    "LOAD_ASSERTION_ERROR": always(apply("builtin", 0, 1, "AssertionError")),
    "RAISE_VARARGS": lambda count: [Instruction(Do.RAISE, count)],
    "RERAISE": always(Instruction(Do.RAISE)),
    "PUSH_EXC_INFO": always(Instruction(Do.CATCH)),
    "POP_EXCEPT": always(_POP),
    "CHECK_EXC_MATCH": always(Instruction(Do.COPY, 2), _SWAP, apply("matches", 2)),
    "BEFORE_WITH": always(
        Instruction(Do.COPY, 1),
        apply("special", 1, 1, "__enter__"),
        _SWAP,
        apply("special", 1, 1, "__exit__"),
        _SWAP,
        apply("call", 1, 1, ()),
    ),
    "WITH_EXCEPT_START": call_exit(4),
    "GET_LEN": always(
        apply("builtin", 0, 1, "len"), Instruction(Do.COPY, 2), apply("call", 2, 1, ())
    ),
    "MATCH_SEQUENCE": always(Instruction(Do.COPY, 1), apply("is_sequence", 1)),
    "MATCH_MAPPING": always(Instruction(Do.COPY, 1), apply("is_mapping", 1)),
    "MATCH_KEYS": always(*[Instruction(Do.COPY, 2)] * 2, apply("match_keys", 2)),
    "MATCH_CLASS": lambda count: [Instruction(Do.CONST, count), apply("match_class", 4)],
    **unsupported("a `class` statement", "LOAD_BUILD_CLASS"),
    **unsupported("`except*`", "CHECK_EG_MATCH", "PREP_RERAISE_STAR"),
    **unsupported("a template string", "BUILD_TEMPLATE", "BUILD_INTERPOLATION"),
    **unsupported("the variables of a module or a class", "LOAD_NAME", "STORE_NAME"),
}
