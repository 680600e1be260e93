"""The description of a CPython version, and the opcodes that mean the same in all of them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from liftgpu.frontend.instructions import Do, Instruction, apply, null, opaque
from liftgpu.ir.operators import IN_PLACE

# From the argument of an opcode to what the opcode does.
Decoder = Callable[[Any], Sequence[Instruction]]
# Opcodes to insert, each a name and perhaps an argument.
Snippet = tuple[tuple[Any, ...], ...]


@dataclass(frozen=True)
class Version:
    decoders: Mapping[str, Decoder]
    lossless: Mapping[str, Decoder]  # these replace them for a function that is lifted whole
    split: Mapping[str, tuple[str, str]]  # opcodes that may span two statements, as their halves
    call: Snippet  # calls the second item of the stack with the top as its argument
    to_bool: Snippet  # prepares the top for a conditional jump
    jump_if_false: str  # forwards
    jump_if_none: str  # forwards
    load_checked: str  # loads a local variable, and raises if it is unbound
    loop_end: int  # opcodes at the target of FOR_ITER that only finish what it began
    locals_are_copied: bool  # `frame.f_locals` is a dict that the frame keeps, not a view


def nothing(_: Any) -> list[Instruction]:
    return []


def load(variable: Any) -> list[Instruction]:
    return [Instruction(Do.LOAD, getattr(variable, "name", variable))]


def store(variable: Any) -> list[Instruction]:
    return [Instruction(Do.STORE, getattr(variable, "name", variable))]


def constant(value: Any) -> list[Instruction]:
    return [Instruction(Do.CONST, value)]


def keywords(names: tuple[str, ...]) -> list[Instruction]:
    return [*constant(names), Instruction(Do.KEYWORDS)]


def jump(label: Any) -> list[Instruction]:
    return [Instruction(Do.JUMP, target=label)]


def branch(when: bool) -> Decoder:
    return lambda label: [Instruction(Do.BRANCH, when, label)]


def branch_on_none(when: bool) -> Decoder:
    return lambda label: [*constant(None), apply("is", 2), *branch(when)(label)]


def always(*instructions: Instruction) -> Decoder:
    return lambda _: instructions


def unsupported(description: str, *opcodes: str) -> dict[str, Decoder]:
    return dict.fromkeys(opcodes, always(opaque(description)))


_BINARY = {
    "ADD": "add",
    "SUBTRACT": "sub",
    "MULTIPLY": "mul",
    "TRUE_DIVIDE": "div",
    "FLOOR_DIVIDE": "floordiv",
    "REMAINDER": "mod",
    "POWER": "pow",
    "LSHIFT": "shl",
    "RSHIFT": "shr",
    "AND": "and",
    "OR": "or",
    "XOR": "xor",
    "MATRIX_MULTIPLY": "matmul",
    "SUBSCR": "getitem",
}


def _binary(operator: Any) -> list[Instruction]:
    name = operator.name.removeprefix("INPLACE_")
    return [apply(_BINARY[name], 2, attribute=IN_PLACE if name != operator.name else None)]


def function_parts(flags: int) -> list[Instruction]:
    """Give the function on top those parts, from beneath it, that have their bits set."""
    parts = {16: "annotations", 8: "cells", 4: "annotations", 2: "keywords", 1: "defaults"}
    return [apply("define", 2, attribute=name) for bit, name in parts.items() if flags & bit]


def _spread(keywords: int) -> list[Instruction]:
    return [opaque("`**` in a call") if keywords else Instruction(Do.SPREAD, 1)]


def _unpack_starred(counts: int) -> list[Instruction]:
    after, before = divmod(counts, 256)
    return [apply("unpack", 1, before + 1 + after, (before, after))]


def _append(extension: str, depth: int) -> list[Instruction]:
    """A comprehension has its iterator on top of what it makes, and a display has nothing."""
    if depth > 1:
        return [Instruction(Do.APPEND, depth)]
    return [apply("tuple", 1), apply(extension, 2)]


def _add_pair(depth: int) -> list[Instruction]:
    if depth > 1:
        return [apply("tuple", 2), Instruction(Do.APPEND, depth)]
    return [apply("dict", 2), apply("update", 2)]


def _update(depth: int) -> list[Instruction]:
    return [apply("update", 2) if depth == 1 else opaque("`**` in a pattern")]


def _compare(comparison: Any) -> list[Instruction]:
    name, _, cast = comparison.name.lower().partition("_")
    return [apply(name, 2), apply("truth", 1)] if cast else [apply(name, 2)]


def _negatable(kind: str) -> Decoder:
    return lambda negated: [apply(kind, 2), apply("not", 1)] if negated else [apply(kind, 2)]


def _delete(variable: Any) -> list[Instruction]:
    return [*load(variable), opaque("`del`")]


COMMON: dict[str, Decoder] = {
    **dict.fromkeys(["NOP", "RESUME", "MAKE_CELL", "COPY_FREE_VARS", "GET_ITER"], nothing),
    "LOAD_CONST": constant,
    "LOAD_FAST": load,
    "LOAD_DEREF": load,
    "STORE_FAST": store,
    "STORE_DEREF": store,
    "DELETE_FAST": _delete,
    "DELETE_DEREF": _delete,
    "LOAD_GLOBAL": lambda argument: [*null(argument[0]), Instruction(Do.GLOBAL, argument[1])],
    "LOAD_NAME": lambda name: [Instruction(Do.GLOBAL, name)],
    **dict.fromkeys(
        ["STORE_GLOBAL", "STORE_NAME"], lambda name: [Instruction(Do.STORE_GLOBAL, name)]
    ),
    "POP_TOP": always(Instruction(Do.POP)),
    "COPY": lambda depth: [Instruction(Do.COPY, depth)],
    "SWAP": lambda depth: [Instruction(Do.SWAP, depth)],
    "BINARY_OP": _binary,
    "BINARY_SUBSCR": always(apply("getitem", 2)),
    "STORE_SUBSCR": always(apply("setitem", 3, 0)),
    "COMPARE_OP": _compare,
    "IS_OP": _negatable("is"),
    "CONTAINS_OP": _negatable("in"),
    "UNARY_NEGATIVE": always(apply("neg", 1)),
    "UNARY_INVERT": always(apply("invert", 1)),
    "UNARY_NOT": always(apply("not", 1)),
    "BUILD_TUPLE": lambda length: [apply("tuple", length)],
    "UNPACK_SEQUENCE": lambda length: [apply("unpack", 1, length)],
    "CALL": lambda count: [Instruction(Do.CALL, count)],
    "JUMP_FORWARD": jump,
    "JUMP_BACKWARD": jump,
    "JUMP_BACKWARD_NO_INTERRUPT": jump,
    "FOR_ITER": lambda label: [Instruction(Do.NEXT, target=label)],
    "RETURN_VALUE": always(Instruction(Do.RETURN)),
    "RAISE_VARARGS": always(Instruction(Do.RAISE)),
    "RERAISE": always(Instruction(Do.RAISE)),
    "BUILD_LIST": lambda length: [apply("list", length)],
    "LIST_EXTEND": always(apply("extend", 2)),  # of the list display that is being built
    "LIST_APPEND": partial(_append, "extend"),
    "LIST_TO_TUPLE": always(apply("freeze", 1)),
    "BUILD_MAP": lambda length: [apply("dict", 2 * length)],
    "BUILD_CONST_KEY_MAP": lambda length: [apply("keyed", length + 1)],
    "DICT_UPDATE": _update,
    "MAP_ADD": _add_pair,
    "BUILD_SET": lambda length: [apply("set", length)],
    "SET_UPDATE": always(apply("include", 2)),
    "SET_ADD": partial(_append, "include"),
    "DELETE_SUBSCR": always(apply("delitem", 2, 0)),
    "BUILD_SLICE": lambda count: [apply("slice", count)],
    "BINARY_SLICE": always(apply("slice", 2), apply("getitem", 2)),
    "STORE_SLICE": always(apply("slice", 2), apply("setitem", 3, 0)),
    **unsupported("a formatted string", "FORMAT_VALUE", "FORMAT_SIMPLE", "FORMAT_WITH_SPEC"),
    "LOAD_CLOSURE": load,  # a closure takes the cell's value; see `py.rebind`
    "MAKE_FUNCTION": lambda flags: [apply("function", 1), *function_parts(flags)],
    "STORE_ATTR": lambda name: [apply("setattr", 2, 0, name)],
    "CALL_FUNCTION_EX": _spread,
    "PUSH_NULL": always(*null()),
    "RETURN_GENERATOR": always(*constant(None)),
    "YIELD_VALUE": always(apply("yield", 1)),
    # One operation stands for the loop that sends and yields, so that loop is jumped over.
    "GET_YIELD_FROM_ITER": always(apply("delegate", 1)),
    "SEND": lambda end: [Instruction(Do.POP), *jump(end)],
    "END_SEND": nothing,
    "UNPACK_EX": _unpack_starred,
    **unsupported("`with`", "BEFORE_WITH", "LOAD_SPECIAL"),
    **unsupported("`import`", "IMPORT_NAME"),
    **unsupported("`super()`", "LOAD_SUPER_ATTR"),
    **unsupported("`del`", "DELETE_NAME", "DELETE_GLOBAL", "DELETE_ATTR"),
}
